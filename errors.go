package netpoll

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/netpoll/netpoll/internal/buffer"
)

// Sentinels for errors.Is. Calls return them wrapped in a [net.Error].
const (
	// ErrConnClosed is a write that the connection can no longer make, or a read after Close.
	ErrConnClosed = syscall.Errno(0x101)
	// ErrReadTimeout is a read past its timeout or deadline. It also matches os.ErrDeadlineExceeded.
	ErrReadTimeout = syscall.Errno(0x102)
	// ErrDialTimeout is never returned: a failed dial gives package net's error.
	ErrDialTimeout = syscall.Errno(0x103)
	// ErrDialNoDeadline is never returned.
	ErrDialNoDeadline = syscall.Errno(0x104)
	// ErrUnsupported is an operation that the network or the platform lacks.
	ErrUnsupported = syscall.Errno(0x105)
	// ErrEOF is a Reader call that lacks data after the peer closed or reset the
	// connection. It also matches ErrConnClosed, but not io.EOF.
	ErrEOF = syscall.Errno(0x106)
	// ErrWriteTimeout is a write past its timeout or deadline. It also matches os.ErrDeadlineExceeded.
	ErrWriteTimeout = syscall.Errno(0x107)
	// ErrConcurrentAccess is a Flush made while another Flush or Write is in progress.
	ErrConcurrentAccess = syscall.Errno(0x108)
)

// ErrnoMask selects the part of a sentinel above that tells it from the others.
const ErrnoMask = 0xFF

// Reasons for which netpoll closes a connection, to be matched with errors.Is
// against [CloseCause]. Reader calls return ErrMessageTooLarge too, and [Send] ErrWriteBufferFull.
var (
	ErrMessageTooLarge = buffer.ErrTooLarge
	ErrWriteBufferFull = errors.New("netpoll: too much output is queued")
	ErrBadFrame        = errors.New("netpoll: bad frame")
	ErrMaxIdleTime     = errors.New("netpoll: idle for longer than the max idle time")
	ErrShutdown        = errors.New("netpoll: server shut down")
	ErrAborted         = errors.New("netpoll: connection aborted")
	ErrPanic           = errors.New("netpoll: panic in callback")
)

// ErrMaxConnections is [Adopt]'s error for a loop that is at its [WithMaxConnections].
var ErrMaxConnections = errors.New("netpoll: the server is at its connection limit")

var errClosedLocally error = &exception{errno: ErrConnClosed, suffix: "self close", cause: net.ErrClosed}

var errnoText = map[syscall.Errno]string{
	ErrConnClosed:       "connection has been closed",
	ErrReadTimeout:      "connection read timeout",
	ErrDialTimeout:      "dial wait timeout",
	ErrDialNoDeadline:   "dial no deadline",
	ErrUnsupported:      "netpoll does not support",
	ErrEOF:              "EOF",
	ErrWriteTimeout:     "connection write timeout",
	ErrConcurrentAccess: "concurrent connection access",
}

// Exception adds suffix to err's text. A syscall.Errno, such as the sentinels of
// this package, becomes a [net.Error] that matches it; any other error is not wrapped.
func Exception(err error, suffix string) error {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // a wrapped errno counts as any other error
		return &exception{errno: errno, suffix: suffix}
	}
	if suffix == "" {
		return err
	}
	return fmt.Errorf("%v %s", err, suffix) //nolint:errorlint // see above
}

// An exception is a sentinel or a system errno with what led to it.
type exception struct {
	errno  syscall.Errno
	suffix string
	conn   *connection // for a timeout, whose text names the peer
	cause  error       // never io.EOF, which frameworks would take for a clean end
}

// closedBy returns errno's exception for a connection that ended with cause.
func closedBy(errno syscall.Errno, suffix string, cause error) error {
	switch cause {
	case io.EOF:
		cause = nil
	case errClosedLocally:
		cause = net.ErrClosed
	}
	return &exception{errno: errno, suffix: suffix, cause: cause}
}

func (e *exception) Error() string {
	text, ok := errnoText[e.errno]
	if !ok {
		text = e.errno.Error()
	}
	if e.suffix != "" {
		text += " " + e.suffix
	}
	if e.conn != nil && e.conn.knownAddresses().Remote != nil {
		text += " " + e.conn.RemoteAddr().String()
	}
	if e.cause != nil && e.cause != net.ErrClosed {
		text += ": " + e.cause.Error()
	}
	return text
}

func (e *exception) Unwrap() error { return e.errno }

func (e *exception) Is(target error) bool {
	switch {
	case target == error(ErrConnClosed) && e.errno == ErrEOF:
		return true
	case target == os.ErrDeadlineExceeded:
		return e.errno == ErrReadTimeout || e.errno == ErrWriteTimeout
	}
	return errors.Is(e.cause, target)
}

func (e *exception) As(target any) bool {
	_, wantsErrno := target.(*syscall.Errno) // gets ours, from Unwrap
	return !wantsErrno && errors.As(e.cause, target)
}

func (e *exception) Timeout() bool {
	return e.errno == ErrDialTimeout || e.Is(os.ErrDeadlineExceeded) || e.errno.Timeout()
}

// Temporary is true of timeouts, or crypto/tls would take them as final.
func (e *exception) Temporary() bool { return e.Timeout() || e.errno.Temporary() }
