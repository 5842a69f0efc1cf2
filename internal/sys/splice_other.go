//go:build !linux

package sys

import "errors"

// CanSplice is false on this system, so nothing else here is called.
func CanSplice(int) bool { return false }

// SendFile is not available on this system.
func SendFile(_, _, _ int) (int, error) { return 0, errors.ErrUnsupported }

// SendRoom cannot tell on this system.
func SendRoom(int) int { return 0 }

// A Pipe is not available on this system.
type Pipe struct{}

// BorrowPipe fails.
func BorrowPipe() (*Pipe, error) { return nil, errors.ErrUnsupported }

// Release does nothing.
func (*Pipe) Release() {}

// Len is zero.
func (*Pipe) Len() int { return 0 }

// Fill fails.
func (*Pipe) Fill(_, _ int) (int, error) { return 0, errors.ErrUnsupported }

// Recv fails.
func (*Pipe) Recv([]byte) (int, error) { return 0, errors.ErrUnsupported }

// Drain fails.
func (*Pipe) Drain(_, _ int) (int, error) { return 0, errors.ErrUnsupported }
