//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// CanHoldBack is whether Send's more argument has an effect.
	CanHoldBack = false
)

// Only libc's wrappers are used here: darwin and openbsd refuse calls by number.

// Recv reads from a socket.
func Recv(fd int, p []byte) (int, error) { return unix.Read(fd, p) }

// Send writes a prefix of p.
func Send(fd int, p []byte, _ bool) (int, error) { return sent(unix.Write(fd, p)) }

// SendAll is Send for several buffers.
func SendAll(fd int, bufs [][]byte, _ bool) (int, error) {
	return sent(unix.SendmsgBuffers(fd, slices.Clone(bufs), nil, nil, 0)) // cloned, so that bufs stays on the stack
}

func sent(n int, err error) (int, error) {
	if err == unix.EPROTOTYPE { // darwin's answer to a write that races with the peer's close
		err = unix.ECONNRESET
	}
	return n, err
}

// DropError does nothing, as only Linux queues a socket's errors.
func DropError(int) {}

// Close closes fd. The number is free afterwards, whatever the kernel answers.
func Close(fd int) { _ = unix.Close(fd) }

// Unacknowledged returns how much of a TCP socket's output its peer has yet to
// acknowledge, if the system can tell.
func Unacknowledged(fd uintptr) (n int, known bool) {
	const ( // x/sys lacks these on some of the systems
		darwinNWRITE     = 0x1024
		freebsdFIONWRITE = 0x40046677
		netbsdFIONWRITE  = 0x40046679
	)
	var err error
	switch runtime.GOOS {
	case "darwin", "ios":
		n, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, darwinNWRITE)
	case "freebsd":
		n, err = unix.IoctlGetInt(int(fd), freebsdFIONWRITE)
	case "netbsd":
		n, err = unix.IoctlGetInt(int(fd), netbsdFIONWRITE)
	default:
		return 0, false
	}
	return n, err == nil
}
