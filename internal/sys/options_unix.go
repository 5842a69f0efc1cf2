//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"errors"
	"maps"
	"syscall"

	"golang.org/x/sys/unix"
)

type option struct{ level, name int }

var noDelay = option{unix.IPPROTO_TCP, unix.TCP_NODELAY}

func (o option) get(fd int) (int, error) { return unix.GetsockoptInt(fd, o.level, o.name) }
func (o option) set(fd, value int) error { return unix.SetsockoptInt(fd, o.level, o.name, value) }

// TCPOptions are values for the options that package net sets on a connection.
type TCPOptions map[option]int

// DefaultTCPOptions returns package net's: no delay, and 9 keep-alive probes at intervals of 15 s.
func DefaultTCPOptions() TCPOptions {
	options := TCPOptions{noDelay: 1, {unix.SOL_SOCKET, unix.SO_KEEPALIVE}: 1}
	for _, name := range keepAliveTimes {
		options[option{unix.IPPROTO_TCP, name}] = 15
	}
	for _, name := range keepAliveProbes {
		options[option{unix.IPPROTO_TCP, name}] = 9
	}
	return options
}

// TCPOptionsOf returns those that a socket will tell.
func TCPOptionsOf(fd int) TCPOptions {
	options := DefaultTCPOptions()
	for o := range options {
		var err error
		if options[o], err = o.get(fd); err != nil {
			delete(options, o)
		}
	}
	return options
}

// KeepAliveOf is TCPOptionsOf for keep-alive alone.
func KeepAliveOf(fd int) TCPOptions {
	options := TCPOptionsOf(fd)
	delete(options, noDelay)
	return options
}

// ChangedTCPOptions returns those in which a socket differs from a new one.
func ChangedTCPOptions(fd int) (TCPOptions, error) {
	syscall.ForkLock.RLock() // so that no child inherits the new one
	defer syscall.ForkLock.RUnlock()
	fresh, err := unix.Socket(familyOf(fd), unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fresh) //nolint:errcheck // it was never used
	options, initial := TCPOptionsOf(fd), TCPOptionsOf(fresh)
	// Multipath TCP and FreeBSD give zero for a time that was never set.
	maps.DeleteFunc(options, func(o option, value int) bool { return value == initial[o] || value == 0 })
	return options, nil
}

// With overwrites options with others, and returns the result.
func (options TCPOptions) With(others TCPOptions) TCPOptions {
	maps.Copy(options, others)
	return options
}

// Apply sets the options that a socket lacks, and reports whether it had them all.
func (options TCPOptions) Apply(fd int) (hadAll bool, err error) {
	hadAll = true
	for o, want := range options {
		if value, unknown := o.get(fd); unknown != nil || value != want {
			hadAll, err = false, errors.Join(err, o.set(fd, want))
		}
	}
	return hadAll, err
}

// SetNoDelay turns Nagle's algorithm off.
func SetNoDelay(fd int) error { return noDelay.set(fd, 1) }

// SetKeepAlive turns keep-alive on, with secs as both idle time and interval.
func SetKeepAlive(fd, secs int) error {
	const longest = 1<<15 - 1 // Linux refuses more
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1); err != nil {
		return err
	}
	for _, name := range keepAliveTimes {
		if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, name, min(secs, longest)); err != nil {
			return err
		}
	}
	return nil
}

// SetReusePort lets other sockets listen on the same address.
func SetReusePort(fd uintptr) error {
	return unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, reusePort, 1)
}

// IsTCP reports whether a stream socket is TCP. The option alone does not tell:
// on darwin a unix socket answers for one of its own that has the same number.
func IsTCP(fd int) bool {
	_, err := noDelay.get(fd)
	return err == nil && familyOf(fd) != unix.AF_UNSPEC
}
