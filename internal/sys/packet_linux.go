package sys

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// MessageSize returns room enough for the next message of a packet socket, which
// it leaves queued. Zero means an empty message, or the end of the input.
func MessageSize(fd int) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), 0, 0, unix.MSG_PEEK|unix.MSG_TRUNC|unix.MSG_DONTWAIT, 0, 0)
	return result(n, errno)
}

// AtEnd follows an empty read from a connected packet socket, and tells the end
// of the input from an empty message.
func AtEnd(fd int) bool {
	watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	n, err := unix.Poll(watched, 0)
	if n == 0 || err == unix.EINTR { // a true end is met again by the next read
		return false
	}
	queued, err := unix.IoctlGetInt(fd, unix.SIOCINQ)
	return err != nil || queued == 0
}
