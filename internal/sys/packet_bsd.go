//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import "golang.org/x/sys/unix"

// MessageSize returns room enough for the next message of a packet socket, which
// it leaves queued. Zero means an empty message, or the end of the input.
func MessageSize(fd int) (int, error) {
	const fionread = 0x4004667f // all the queued bytes; x/sys lacks it
	var first [1]byte
	if n, _, _, _, err := unix.Recvmsg(fd, first[:], nil, unix.MSG_PEEK|unix.MSG_DONTWAIT); err != nil || n == 0 {
		return 0, err
	}
	return unix.IoctlGetInt(fd, fionread)
}

// AtEnd follows an empty read from a connected packet socket. These systems cannot
// tell an empty message from the end of the input.
func AtEnd(int) bool { return true }
