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

// Now returns the time on the calling goroutine's clock. A time that concerns a
// connection must come from that connection's [Clock] instead.
func Now() Instant { return origin.Add(time.Since(epoch)) }

// Add saturates, and never gives zero.
func (t Instant) Add(d time.Duration) Instant {
	if d > Never.Sub(t) {
		return Never
	}
	return max(t+Instant(d), 1)
}

// Sub returns how long after u it is.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// Millis is t rounded down to milliseconds. It wraps, so only differences mean anything.
func (t Instant) Millis() uint32 { return uint32(time.Duration(t) / time.Millisecond) }
