//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/race"
)

const (
	// CanCork is whether Send's cork argument has an effect.
	CanCork = false
	// FINSize is what an unacknowledged FIN adds to Unacknowledged.
	FINSize = 0
)

// Only libc's wrappers are used here: darwin and openbsd refuse calls by number.
// Read and Write are package syscall's, which the race detector pairs with package net's.

// Recv reads from a socket.
func Recv(fd int, p []byte) (int, error) { return syscall.Read(fd, p) }

// Send writes a prefix of p.
func Send(fd int, p []byte, _, _ bool) (int, error) {
	n, err := syscall.Write(fd, p)
	return n, sendError(fd, err)
}

// SendAll is Send for several buffers.
func SendAll(fd int, bufs [][]byte, _, _ bool) (int, error) {
	race.BeforeWrite()
	n, err := unix.SendmsgBuffers(fd, slices.Clone(bufs), nil, nil, 0) // cloned, so that bufs stays on the stack
	return n, sendError(fd, err)
}

func sendError(fd int, err error) error {
	switch err {
	case unix.EPROTOTYPE: // darwin's answer to a write that races with the peer's close
		return unix.ECONNRESET
	case unix.ENOBUFS, unix.ENOMEM:
		// A stream may have queued part of the write, and gives no count, so a retry
		// could repeat bytes. Wrapped, the error no longer passes for one to retry.
		if style, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); style == unix.SOCK_STREAM {
			return fmt.Errorf("%w, perhaps after part of the data", err)
		}
	}
	return err
}

// DropError does nothing, as only Linux queues a socket's errors.
func DropError(int) {}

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

// disconnect is Linux's alone.
func disconnect(int) error { return unix.EOPNOTSUPP }
