package nethttp

import (
	"math"
	"time"
)

// An instant is a time on the monotonic clock, in a third of the space of a time.Time.
type instant time.Duration

const (
	longAgo         = instant(-100 * 365 * 24 * time.Hour)
	never   instant = math.MaxInt64
)

var epoch = time.Now()

func now() instant { return instant(time.Since(epoch)) }

// instantOf converts a deadline. For those that net/http sets, it does not read the clock.
func instantOf(t time.Time) instant {
	switch {
	case t.IsZero():
		return never
	case t != t.Round(0): // it has a monotonic reading
		return instant(t.Sub(epoch))
	case t.Unix() <= 1:
		return longAgo
	}
	return instant(time.Now().Add(time.Until(t)).Sub(epoch))
}

func (t instant) time() time.Time {
	if t == never {
		return time.Time{}
	}
	return epoch.Add(time.Duration(t))
}

// A tick is a rough instant. It wraps after about an hour.
type tick uint16

const tickLength = 50 * time.Millisecond

func (t instant) tick() tick { return tick(time.Duration(t) / tickLength) }

func (t tick) since(u tick) time.Duration { return time.Duration(t-u) * tickLength }
