package sys

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func accept(listener int) (int, Addr, error) {
	var (
		peer unix.RawSockaddrInet6 // the kernel cuts a longer address short
		size = uint32(unix.SizeofSockaddrInet6)
	)
	if !Readable(listener, 0) { // an accept that finds nothing still builds a socket and destroys it
		return 0, Addr{}, unix.EAGAIN
	}
	_ = SetNonblock(uintptr(listener)) // the accept reports a bad descriptor
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	n, _, errno := syscall.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	fd, err := result(n, errno)
	addr := rawAddr(&peer)
	addr.ipv4 = peer.Family == unix.AF_INET
	return fd, addr, err
}

// WatchListener returns a file that is readable
// whenever listener is. Unlike a duplicate, it does not keep the socket open.
func WatchListener(listener int) (*os.File, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, listener, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
		return nil, errors.Join(err, unix.Close(epoll))
	}
	return os.NewFile(uintptr(epoll), "epoll"), nil
}
