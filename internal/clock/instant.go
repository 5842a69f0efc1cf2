// Package clock provides a compact monotonic time, and alarms that share one runtime timer.
package clock

import (
	"math"
	"time"
)

// An Instant is a time on the monotonic clock. Zero means none.
type Instant int64

// Never is later than any other Instant.
const Never Instant = math.MaxInt64

var epoch = time.Now().Add(-time.Nanosecond)

// Now returns the time.
func Now() Instant { return Instant(time.Since(epoch)) }

// After returns when a timeout of d that starts now runs out, or zero if d is not positive.
func After(d time.Duration) Instant {
	if d <= 0 {
		return 0
	}
	return Now().Add(d)
}

// Add saturates, and never gives zero.
func (t Instant) Add(d time.Duration) Instant {
	if d > Never.Sub(t) {
		return Never
	}
	return max(t+Instant(d), 1)
}

// Sub returns how long after u it is.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// Passed reports whether t is set and has come.
func (t Instant) Passed() bool { return t != 0 && t <= Now() }

// Millis is t rounded down to milliseconds. It wraps, so only differences mean anything.
func (t Instant) Millis() uint32 { return uint32(time.Duration(t) / time.Millisecond) }
