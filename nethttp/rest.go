package nethttp

import (
	"context"
	"net/http"
	"time"

	"github.com/netpoll/netpoll"
)

// Resting and resuming cost about as much as a request. So a connection waits
// twice as long after each brief rest, and a client that is never quiet for long
// soon stays awake.
const (
	minPatience  = 20 * time.Millisecond
	maxDoublings = 5
	briefRest    = minPatience << maxDoublings
)

// The primer is a POST if the last real request was, since net/http lets blank lines follow only that.
const (
	primerTarget = "/nethttp-primer"
	primerLine   = " " + primerTarget + " HTTP/1.1\r\n"
	primerHeader = "Host:\r\n\r\n"
	getPrimer    = http.MethodGet + primerLine + primerHeader
	postPrimer   = http.MethodPost + primerLine + primerHeader
)

// epoch lets a time be kept in a third of the space of a time.Time.
var epoch = time.Now()

// patience is how long the connection is idle before it rests. The caller holds mu.
func (c *conn) patience() time.Duration { return minPatience << c.briefRests }

// leave reports whether the connection may rest. If so, the caller must fail net/http's Read.
func (c *conn) leave() bool {
	if !c.host.enrol(c) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase.Store(leaving)
	c.ignoreClose, c.idleDeadline = true, c.deadline
	return true
}

// rest is called once net/http has let go.
func (c *conn) rest() {
	c.mu.Lock()
	if !c.hasRested {
		c.hasRested = true
		_ = c.AddCloseCallback(c.onClose) // it never fails
	}
	c.phase.Store(resting)
	c.proof, c.primerRead, c.restedAt = proof{}, 0, time.Since(epoch)
	c.setIdleTimer()
	c.mu.Unlock()

	if c.IsActive() {
		_ = c.SetOnRequest(c.onInput) // it never fails
	} else { // onClose may have run too early, and there may still be a request to serve
		c.resume()
	}
}

// endRest moves a resting connection on. Of input, the idle deadline and a
// close, it reports true only to the first.
func (c *conn) endRest(next phase) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase.Load() != resting {
		return false
	}
	c.phase.Store(next)
	c.setIdleTimer()
	if time.Since(epoch)-c.restedAt < briefRest {
		c.briefRests = min(c.briefRests+1, maxDoublings)
	} else {
		c.briefRests = 0
	}
	return true
}

// setIdleTimer makes the timer agree with the phase and the idle deadline. The caller holds mu.
func (c *conn) setIdleTimer() {
	if c.idleTimer != nil {
		c.idleTimer.Stop()
		c.idleTimer = nil
	}
	if c.phase.Load() == resting && !c.idleDeadline.IsZero() {
		c.idleTimer = time.AfterFunc(time.Until(c.idleDeadline), c.onIdleDeadline)
	}
}

func (c *conn) onInput(context.Context, netpoll.Connection) error {
	err := netpoll.RemoveOnRequest(c.socket)
	c.resume()
	return err
}

func (c *conn) onIdleDeadline() {
	if c.endRest(released) {
		c.finish()
	}
}

func (c *conn) onClose(netpoll.Connection) error {
	if c.endRest(released) {
		go c.finish() // whoever closed the connection may hold a lock that the user's hook takes
	}
	return nil
}

func (c *conn) resume() {
	if c.endRest(resuming) && !handOver(c.host.server, c.forServer(), func() { c.host.withdraw(c) }) {
		c.finish()
	}
}

// finish does for a connection that net/http will not have again what net/http would have done.
func (c *conn) finish() {
	_ = c.stream().Close() // there is nobody to tell
	c.host.withdraw(c)
	c.noteState(http.StateClosed)
}

// unreadPrimer returns what net/http is to read before any real input. The caller holds mu.
func (c *conn) unreadPrimer() string {
	switch {
	case c.phase.Load() != resuming:
		return ""
	case c.afterPost.Load():
		return postPrimer[c.primerRead:]
	}
	return getPrimer[c.primerRead:]
}

// isPrimer goes by the phase, since a client can ask for any target, and by the
// target, since a program can call its server's Handler at any time.
func (c *conn) isPrimer(r *http.Request) bool {
	return c.phase.Load() == resuming && r.RequestURI == primerTarget
}
