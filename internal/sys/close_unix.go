//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"math"

	"golang.org/x/sys/unix"
)

// Close closes fd without waiting for its output to drain.
func Close(fd int) {
	if errNotSocket := CloseInBackground(fd); errNotSocket != nil && isDevice(fd) {
		go unix.Close(fd) //nolint:errcheck // a terminal's close waits for the line, whatever its mode
		return
	}
	_ = unix.Close(fd) // the number is free afterwards, whatever the kernel answers
}

func isDevice(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR
}

// CloseInBackground prepares a socket for its close. A positive SO_LINGER would make
// that block, even in non-blocking mode. Without it the kernel delivers the same output.
func CloseInBackground(fd int) error {
	seconds, err := lingerTime(fd)
	if seconds > 0 {
		return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, new(unix.Linger))
	}
	return err
}

// ResetOnClose makes a TCP socket's close send a reset.
func ResetOnClose(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // fails only if it has been reset
}

// ResetsOnClose reports whether SO_LINGER is on, with a time of zero.
func ResetsOnClose(fd int) bool {
	seconds, _ := lingerTime(fd)
	return seconds == 0
}

// lingerTime returns -1 if SO_LINGER is off.
func lingerTime(fd int) (int, error) {
	// The option's first word is its switch, and reading only that allocates nothing.
	if on, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_LINGER); err != nil || on == 0 {
		return -1, err
	}
	linger, err := unix.GetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER)
	if err != nil {
		return -1, err
	}
	if linger.Linger < 0 { // Linux's "for ever", cut to 32 bits
		return math.MaxInt32, nil
	}
	return int(linger.Linger), nil
}

// TakeError returns the error that a socket's next read or write would, and clears it.
func TakeError(fd int) error {
	if errno, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR); err == nil && errno != 0 {
		return unix.Errno(errno)
	}
	return nil
}

// DescriptorLimit returns how many descriptors the process may have open.
func DescriptorLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
