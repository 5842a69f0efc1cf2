//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxBuffers is how many buffers one SendAll takes.
const MaxBuffers = 128

// Accept returns a non-blocking, close-on-exec socket and its peer, if that has an IP address.
func Accept(listener int) (fd int, peer Addr, err error) {
	for {
		if _, err = Fault(CallAccept, 0); err == nil {
			fd, peer, err = accept(listener)
		}
		if err != unix.EINTR && err != unix.ECONNABORTED {
			return fd, peer, err
		}
	}
}

// SetNonblock puts a socket in non-blocking mode. A listener needs it before
// every accept, as whoever shares the socket can change its mode at any time:
// passing the result of package net's File method to a child process does.
func SetNonblock(fd uintptr) error { return unix.SetNonblock(int(fd), true) }

// Dup returns a close-on-exec duplicate of fd.
func Dup(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }

// Socketpair returns two connected, blocking, close-on-exec unix stream sockets.
func Socketpair() (fds [2]int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if fds, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0); err != nil {
		return [2]int{-1, -1}, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return fds, nil
}
