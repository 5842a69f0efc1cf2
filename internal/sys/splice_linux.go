package sys

import (
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/race"
)

// CanSplice reports whether [SendFile] and a [Pipe] may be used on a stream socket.
// Unlike our other calls they cannot be told not to wait, and the holder of a
// duplicate descriptor may have switched the socket to blocking mode.
func CanSplice(fd int) bool {
	mode, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && mode&unix.O_NONBLOCK != 0
}

// SendFile sends up to size bytes from a file's offset, which it advances.
func SendFile(socket, file, size int) (int, error) {
	race.BeforeWrite()
	return unix.Sendfile(socket, file, nil, size)
}

// A Pipe carries bytes from one socket to another inside the kernel.
type Pipe struct{ ends [2]int }

// Open makes an empty pipe that holds size bytes, or fewer if the system allows no more.
func (p *Pipe) Open(size int) error {
	err := unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(p.ends[1]), unix.F_SETPIPE_SZ, size)
	}
	return err
}

// Close drops what the pipe holds.
func (p *Pipe) Close() {
	_ = unix.Close(p.ends[0])
	_ = unix.Close(p.ends[1])
}

// Fill moves up to size bytes from a socket into the pipe.
func (p *Pipe) Fill(socket, size int) (int, error) {
	n, err := splice(socket, p.ends[1], size)
	if n > 0 {
		race.AfterRead(socket)
	}
	return n, err
}

// Write copies b into the pipe.
func (p *Pipe) Write(b []byte) (int, error) { return unix.Write(p.ends[1], b) }

// Recv copies from the pipe into b.
func (p *Pipe) Recv(b []byte) (int, error) {
	n, err := unix.Read(p.ends[0], b)
	return max(n, 0), err
}

// Drain moves up to size bytes from the pipe to a socket.
func (p *Pipe) Drain(socket, size int) (int, error) {
	race.BeforeWrite()
	return splice(p.ends[0], socket, size)
}

func splice(from, to, size int) (int, error) {
	n, err := unix.Splice(from, nil, to, nil, size, unix.SPLICE_F_NONBLOCK)
	return int(n), err
}
