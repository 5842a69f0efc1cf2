//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"errors"
	"os"
)

// This file stands in for what only Linux has.

// WatchListener is not available, as the runtime cannot poll a kqueue.
func WatchListener(int) (*os.File, error) { return nil, errors.ErrUnsupported }

// Uncork does nothing, as only Linux holds output back.
func Uncork(int) error { return nil }

// IsTransparent reports whether a listener may take connections meant for other
// addresses than its own. Here the firewall alone decides that, so any may.
func IsTransparent(int) bool { return true }
