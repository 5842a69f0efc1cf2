//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"os"

	"golang.org/x/sys/unix"
)

// Reset resets a TCP socket's connection now. fd stays open, and can carry nothing more.
func Reset(fd int) error {
	if disconnect(fd) == nil {
		return nil
	}
	return resetByReplacing(fd)
}

// resetByReplacing closes the socket, and in the same step gives its number to one
// that is not connected. It needs a spare descriptor for a moment. A child that is
// started meanwhile can inherit only the useless socket, so it takes no ForkLock.
func resetByReplacing(fd int) error {
	standIn, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(standIn) //nolint:errcheck // it has carried nothing
	_ = unix.SetNonblock(standIn, true)
	ResetOnClose(fd)
	if err := unix.Dup2(standIn, fd); err != nil {
		return os.NewSyscallError("dup2", err)
	}
	unix.CloseOnExec(fd)
	return nil
}

// HangUp ends both directions of a socket that has no reset. fd stays open.
func HangUp(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RDWR) } // fails only if there is no peer to tell
