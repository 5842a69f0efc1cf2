package sys

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// InheritsOptions is whether accepted sockets get their listener's TCP options.
const InheritsOptions = true

func accept(listener int, private bool) (int, Addr, error) {
	var (
		peer unix.RawSockaddrInet6 // the kernel cuts a longer address short
		size = uint32(unix.SizeofSockaddrInet6)
	)
	if !Readable(listener) { // an accept that finds nothing still builds a socket and destroys it
		return 0, Addr{}, unix.EAGAIN
	}
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	var (
		n     uintptr
		errno syscall.Errno
	)
	if private {
		KeepPreemptive()
		n, _, errno = syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	} else { // a raw call that blocked would stop the collector, and so the process
		n, _, errno = syscall.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	}
	fd, err := result(n, errno)
	return fd, rawAddr(&peer), err
}
