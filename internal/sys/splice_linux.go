package sys

import (
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/bubble"
	"github.com/netpoll/netpoll/internal/race"
)

// CanSplice reports whether [SendFile] and a [Pipe] may be used on a stream socket.
// Unlike our other calls they cannot be told not to wait, and the holder of a
// duplicate descriptor may have switched the socket to blocking mode.
func CanSplice(fd int) bool {
	mode, _, errno := unix.RawSyscall(unix.SYS_FCNTL, uintptr(fd), unix.F_GETFL, 0)
	return errno == 0 && mode&unix.O_NONBLOCK != 0
}

// SendFile sends up to size bytes from a file's offset, which it advances.
func SendFile(socket, file, size int) (int, error) {
	race.BeforeWrite()
	return unix.Sendfile(socket, file, nil, size)
}

// SendRoom returns about how much a stream socket would take now. It may be negative.
func SendRoom(fd int) int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	if _, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 {
		return pipeSize / 4 // a guess, for a kernel that does not tell
	}
	return int(info[unix.SK_MEMINFO_SNDBUF]) - int(max(info[unix.SK_MEMINFO_WMEM_ALLOC], info[unix.SK_MEMINFO_WMEM_QUEUED]))
}

// A Pipe carries bytes from one socket to another inside the kernel.
type Pipe struct {
	ends [2]int
	len  int
}

const (
	pipeSize = 1 << 20
	// pipeLife is how long a pipe must go unused before it is closed, which it is within twice that.
	pipeLife = 50 * time.Millisecond
)

// pipes are the empty pipes that nobody has borrowed.
var pipes struct {
	sync.Mutex
	idle    []*Pipe // longest idle first
	unused  int     // fewest idle pipes since the last reaping
	reaping bool    // a timer is set
}

// BorrowPipe returns an empty pipe, which must be released.
func BorrowPipe() (*Pipe, error) {
	pipes.Lock()
	if last := len(pipes.idle) - 1; last >= 0 {
		defer pipes.Unlock()
		p := pipes.idle[last]
		pipes.idle, pipes.unused = pipes.idle[:last], min(pipes.unused, last)
		return p, nil
	}
	pipes.Unlock()
	p := new(Pipe)
	if err := unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(p.ends[1]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one works too
	return p, nil
}

// Release gives the pipe back, and drops what it holds.
func (p *Pipe) Release() {
	pipes.Lock()
	keep := p.len == 0 && (pipes.reaping || !bubble.Inside()) // a bubble's timer might never fire
	if keep {
		if pipes.idle = append(pipes.idle, p); !pipes.reaping {
			pipes.reaping = true
			time.AfterFunc(pipeLife, reapPipes)
		}
	}
	if pipes.Unlock(); !keep {
		p.close()
	}
}

// reapPipes closes the pipes that nothing has needed since it last ran.
func reapPipes() {
	pipes.Lock()
	defer pipes.Unlock()
	for _, p := range pipes.idle[:pipes.unused] {
		p.close()
	}
	pipes.idle = slices.Delete(pipes.idle, 0, pipes.unused)
	pipes.unused = len(pipes.idle)
	if pipes.reaping = pipes.unused > 0; pipes.reaping {
		time.AfterFunc(pipeLife, reapPipes)
	}
}

func (p *Pipe) close() {
	_ = unix.Close(p.ends[0])
	_ = unix.Close(p.ends[1])
}

// Len returns how many bytes the pipe holds.
func (p *Pipe) Len() int { return p.len }

// Fill moves up to size bytes from a socket into the pipe.
func (p *Pipe) Fill(socket, size int) (int, error) {
	n, err := splice(socket, p.ends[1], size)
	if p.len += n; n > 0 {
		race.AfterRead(socket)
	}
	return n, err
}

// Recv copies from the pipe into b.
func (p *Pipe) Recv(b []byte) (int, error) {
	n, err := unix.Read(p.ends[0], b)
	n = max(n, 0)
	p.len -= n
	return n, err
}

// Drain moves up to size bytes from the pipe to a socket.
func (p *Pipe) Drain(socket, size int) (int, error) {
	race.BeforeWrite()
	n, err := splice(p.ends[0], socket, size)
	p.len -= n
	return n, err
}

// splice is raw, as it neither waits nor touches our memory. It often takes long
// enough for the runtime to hand the P to another thread, which would cost more than the call.
func splice(from, to, size int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_NONBLOCK)
	return result(n, errno)
}
