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

// origin is the Instant of epoch. It leaves room for the earlier times of a fake clock.
const origin Instant = 1 << 62

var epoch = time.Now()

// Now returns the time on the calling goroutine's clock. What concerns a connection
// must go by that connection's [Clock] instead, and so not use [After] or Passed either.
func Now() Instant { return origin.Add(time.Since(epoch)) }

// At returns the Instant of t. It reads the clock only if t has no monotonic reading.
func At(t time.Time) Instant {
	if t != t.Round(0) {
		return origin.Add(t.Sub(epoch))
	}
	return Now().Add(time.Until(t))
}

// After returns when a timeout of d that starts now runs out, or zero if d is not positive.
func After(d time.Duration) Instant { return Fake.After(d) }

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
func (t Instant) Passed() bool { return Fake.Passed(t) }

// Millis is t rounded down to milliseconds. It wraps, so only differences mean anything.
func (t Instant) Millis() uint32 { return uint32(time.Duration(t) / time.Millisecond) }
