//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)

package sys

import "errors"

// Dup is not available on this system.
func Dup(uintptr) (int, error) { return -1, errors.ErrUnsupported }

// SetNonblock is not needed on this system.
func SetNonblock(uintptr) error { return nil }

// SetKeepAlive is not available on this system.
func SetKeepAlive(_, _ int) error { return errors.ErrUnsupported }

// TCPOptions cannot be read on this system.
type TCPOptions struct{}

// KeepAliveOf finds none.
func KeepAliveOf(int) TCPOptions { return TCPOptions{} }

// Apply has nothing to set.
func (TCPOptions) Apply(int) (hadAll bool, err error) { return true, nil }

// SetReusePort is not available on this system.
func SetReusePort(uintptr) error { return errors.ErrUnsupported }

// Socketpair is not available on this system.
func Socketpair() ([2]int, error) { return [2]int{-1, -1}, errors.ErrUnsupported }

// Unacknowledged cannot tell on this system.
func Unacknowledged(uintptr) (n int, known bool) { return 0, false }
