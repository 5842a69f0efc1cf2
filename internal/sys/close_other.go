//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)

package sys

import (
	"errors"
	"math"
)

// FINSize is what an unacknowledged FIN adds to Unacknowledged.
const FINSize = 0

// CloseInBackground is not available on this system.
func CloseInBackground(int) error { return errors.ErrUnsupported }

// Reset is not available on this system, where only closing resets a socket.
func Reset(int) error { return errors.ErrUnsupported }

// ResetsOnClose cannot tell on this system.
func ResetsOnClose(int) bool { return false }

// TakeError cannot tell on this system.
func TakeError(int) error { return nil }

// DescriptorLimit is as good as none on this system.
func DescriptorLimit() int { return math.MaxInt32 }

// IsConnected cannot tell on this system, and is true.
func IsConnected(int) bool { return true }
