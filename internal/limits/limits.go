// Package limits holds the limits that are too long for a test to wait out, so
// that a test in another package can shorten them.
package limits

import (
	"sync/atomic"
	"time"
)

const defaultStall = 30 * time.Second

var stall atomic.Int64 // zero means defaultStall

// Stall is how long a connection that is otherwise finished waits for its peer to make progress.
func Stall() time.Duration {
	if d := stall.Load(); d != 0 {
		return time.Duration(d)
	}
	return defaultStall
}

// SetStall replaces [Stall] for the whole process. Zero restores the default.
func SetStall(d time.Duration) { stall.Store(int64(d)) }
