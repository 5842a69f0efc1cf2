// Package rawsock makes the per-request system calls of the load and the floor, without telling
// the Go scheduler, so that they cost what they would in C.
package rawsock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Recv reads what is there, without waiting.
func Recv(fd int, p []byte) (int, unix.Errno) {
	return transfer(unix.SYS_RECVFROM, fd, p, unix.MSG_DONTWAIT)
}

// Send writes p, or a part of it.
func Send(fd int, p []byte, flags int) (int, unix.Errno) {
	return transfer(unix.SYS_SENDTO, fd, p, flags|unix.MSG_NOSIGNAL)
}

func transfer(trap uintptr, fd int, p []byte, flags int) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), uintptr(flags), 0, 0)
		if errno != unix.EINTR {
			return max(int(n), 0), errno
		}
	}
}

// Wait returns the events that come within the timeout, and none if a signal interrupts it.
func Wait(epoll int, events []unix.EpollEvent, milliseconds int) []unix.EpollEvent {
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(milliseconds), 0, 0)
	return events[:max(int(n), 0)]
}
