package sys

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/race"
)

const (
	// CanCork is whether Send's cork argument has an effect.
	CanCork = true

	// FINSize is what an unacknowledged FIN adds to Unacknowledged.
	FINSize = 1

	reusePort = unix.SO_REUSEPORT
)

var keepAliveTimes = []int{unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL}

// The calls here never wait for the socket, so they are made raw: the scheduler need
// not hear of them. They are kept shallow, as each return after one is a mispredicted
// branch. But a raw call that waits for the disk, on a page fault, holds up every
// garbage collection, so a send says whether its memory may be paged out.

// Recv reads from a socket.
func Recv(fd int, p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM,
		uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
	if errno == 0 {
		race.AfterRead(fd)
	}
	return result(n, errno)
}

// Send writes a prefix of p. With cork set, the kernel may hold a partial segment back until [Uncork].
func Send(fd int, p []byte, cork, mayFault bool) (int, error) {
	race.BeforeWrite()
	if mayFault {
		n, _, errno := syscall.Syscall6(unix.SYS_SENDTO,
			uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), sendFlags(cork), 0, 0)
		return result(n, errno)
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO,
		uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), sendFlags(cork), 0, 0)
	return result(n, errno)
}

func sendFlags(cork bool) uintptr {
	if cork {
		return unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT | unix.MSG_MORE
	}
	return unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT
}

// SendAll is Send for several buffers, none of them empty.
func SendAll(fd int, bufs [][]byte, cork, mayFault bool) (int, error) {
	var iovecs [MaxBuffers]unix.Iovec
	for i, p := range bufs {
		iovecs[i].Base = &p[0]
		iovecs[i].SetLen(len(p))
	}
	msg := unix.Msghdr{Iov: &iovecs[0]}
	msg.SetIovlen(len(bufs))
	race.BeforeWrite()
	if mayFault {
		n, _, errno := syscall.Syscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), sendFlags(cork))
		return result(n, errno)
	}
	n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), sendFlags(cork))
	return result(n, errno)
}

// Readable waits up to limit until a read of fd would return at once, or might, and
// reports whether it would. The call is raw, which keeps the P. It cannot hold up a
// collection, whose preemption signal interrupts it.
func Readable(fd int, limit time.Duration) bool {
	timeout := unix.NsecToTimespec(int64(limit))
	watched := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&watched)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return n != 0
}

// DropError discards one entry of the error queue that IP_RECVERR gives a socket,
// which is reported as ready for as long as it has any.
func DropError(fd int) { _, _, _ = unix.Recvfrom(fd, nil, unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT) }

func rawAddr(sa *unix.RawSockaddrInet6) Addr {
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&sa.Port))[:])
	switch sa.Family {
	case unix.AF_INET:
		return Addr{Endpoint: Endpoint{ip: netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(sa)).Addr).As16(), port: port}}
	case unix.AF_INET6:
		return Addr{Endpoint{ip: sa.Addr, port: port}, sa.Scope_id}
	}
	return Addr{}
}

// Unacknowledged returns how much of a TCP socket's output its peer has yet to
// acknowledge, if the system can tell.
func Unacknowledged(fd uintptr) (n int, known bool) {
	var count int32
	_, _, errno := unix.RawSyscall(unix.SYS_IOCTL, fd, unix.SIOCOUTQ, uintptr(unsafe.Pointer(&count)))
	return int(count), errno == 0
}

// disconnect resets a TCP connection, by connecting it to no address. Not every sandbox's kernel can.
func disconnect(fd int) error {
	nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
		return errno
	}
	return nil
}

func result(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
