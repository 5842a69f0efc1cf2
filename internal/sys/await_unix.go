//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// AwaitInput blocks until a read would return at once, or might. It needs no
// buffer, and leaves any error for the read to report.
func AwaitInput(socket syscall.RawConn) {
	_ = socket.Read(func(fd uintptr) bool {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n != 0 || err != nil
	})
}
