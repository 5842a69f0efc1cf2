package clock

import (
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
)

// A Clock is the time that a connection goes by, whichever goroutine asks. The
// clocks differ only in a test that runs in a bubble: see package bubble.
type Clock uint8

const (
	// Real is for whatever belongs to no bubble.
	Real Clock = iota
	// Fake is the clock of the bubble in which the connection was opened.
	Fake
	// RealInBubble is for a socket that was opened in a bubble, whose clock stands
	// still for as long as a socket is watched. Package net's deadlines do the same.
	RealInBubble
)

// Now returns the time.
func (c Clock) Now() Instant {
	now := Now()
	if c == RealInBubble || (c == Real && now < origin) { // a bubble's clock starts in the year 2000
		return realNow()
	}
	return now
}

func realNow() (now Instant) {
	bubble.Outside(func() { now = Now() })
	return now
}

// At returns the Instant of t. It reads the clock only if t has no monotonic reading.
func (c Clock) At(t time.Time) Instant {
	if c != Fake && t != t.Round(0) {
		return origin.Add(t.Sub(epoch))
	}
	return c.Now().Add(time.Until(t))
}

// After returns when a timeout of d that starts now runs out, or zero if d is not positive.
func (c Clock) After(d time.Duration) Instant {
	if d <= 0 {
		return 0
	}
	return c.Now().Add(d)
}

// Sleep waits for d.
func (c Clock) Sleep(d time.Duration) {
	if c != Fake && bubble.Inside() {
		bubble.Outside(func() { time.Sleep(d) })
	} else {
		time.Sleep(d)
	}
}

// Passed reports whether t is set and has come.
func (c Clock) Passed(t Instant) bool { return t != 0 && t <= c.Now() }
