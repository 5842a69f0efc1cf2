//go:build !linux

package sys

import "errors"

// CanSplice is false on this system, so nothing else here is called.
func CanSplice(int) bool { return false }

// SendFile is not available on this system.
func SendFile(_, _, _ int) (int, error) { return 0, errors.ErrUnsupported }

// A Pipe is not available on this system.
type Pipe struct{}

// Open fails.
func (*Pipe) Open(int) error { return errors.ErrUnsupported }

// Close does nothing.
func (*Pipe) Close() {}

// Fill fails.
func (*Pipe) Fill(_, _ int) (int, error) { return 0, errors.ErrUnsupported }

// Write fails.
func (*Pipe) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }

// Recv fails.
func (*Pipe) Recv([]byte) (int, error) { return 0, errors.ErrUnsupported }

// Drain fails.
func (*Pipe) Drain(_, _ int) (int, error) { return 0, errors.ErrUnsupported }
