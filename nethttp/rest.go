package nethttp

import (
	"context"
	"net/http"
	"time"

	"github.com/netpoll/netpoll"
)

// A connection that may have sent its only request rests soon. But resting and
// resuming cost about as much as a request, so it waits twice as long after each
// brief rest. And even a wait that input cuts short has the poller set a timer, which
// rings once in each such period, so a connection waits longer for each request in a row.
const (
	minPatience  = 10 * time.Millisecond
	maxDoublings = 6
	briefRest    = minPatience << maxDoublings
	streakBonus  = time.Millisecond
	maxStreak    = 200
)

// The primer is a POST if the last real request was, since net/http lets blank lines follow only that.
const (
	primerTarget = "/nethttp-primer"
	primerLine   = " " + primerTarget + " HTTP/1.1\r\n"
	primerHeader = "Host:\r\n\r\n"
	getPrimer    = http.MethodGet + primerLine + primerHeader
	postPrimer   = http.MethodPost + primerLine + primerHeader
)

// patience is how long the connection is idle before it rests. The caller holds mu.
func (c *conn) patience() time.Duration {
	return minPatience<<c.briefRests + time.Duration(c.streak)*streakBonus
}

// leave reports whether the connection may rest. If so, the caller must fail net/http's Read.
func (c *conn) leave() bool {
	if !c.host.enrol(c) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase.Store(leaving)
	c.host.setIdleDeadline(c, c.deadline)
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
	c.proof, c.primerRead, c.streak, c.restedAt = proof{}, 0, 0, now().tick()
	c.mu.Unlock()

	if c.IsActive() {
		_ = c.SetOnRequest(c.onInput) // it never fails
	} else { // onClose may have run too early, and there may still be a request to serve
		c.resume()
	}
}

// endRest moves a resting connection on. If input and a close both come, it reports true only to the first.
func (c *conn) endRest(next phase) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase.Load() != resting {
		return false
	}
	c.phase.Store(next)
	c.deadline = never // as on a new connection, until the primer is over
	if now().tick().since(c.restedAt) < briefRest {
		c.briefRests = min(c.briefRests+1, maxDoublings)
	} else {
		c.briefRests = 0
	}
	return true
}

func (c *conn) onInput(context.Context, netpoll.Connection) error {
	err := netpoll.RemoveOnRequest(c.socket)
	c.resume()
	return err
}

func (c *conn) onClose(netpoll.Connection) error {
	if c.endRest(released) {
		go c.finish() // whoever closed the connection may hold a lock that the user's hook takes
	}
	return nil
}

func (c *conn) resume() {
	if c.endRest(resuming) && !handOver(c.host.server, c.forServer(), c.onTake) {
		c.finish()
	}
}

func (c *conn) onTake() {
	if !c.host.withdraw(c) { // it is about to be closed, which must not happen in the middle of a request
		c.closeStream()
	}
}

// closeStream closes the real connection. Whoever has it then sees to the rest.
func (c *conn) closeStream() {
	_ = c.stream().Close() // net/http ignores this error too
}

// finish does for a connection that net/http will not have again what net/http would have done.
func (c *conn) finish() {
	c.closeStream()
	c.host.withdraw(c)
	c.noteState(http.StateClosed)
}

// inPrimer reports whether net/http is busy with the primer, whose reply and write deadlines must not reach the socket.
func (c *conn) inPrimer() bool { return c.phase.Load() == resuming }

// unreadPrimer returns what net/http is to read before any real input. The caller holds mu.
func (c *conn) unreadPrimer() string {
	switch {
	case !c.inPrimer():
		return ""
	case c.afterPost:
		return postPrimer[c.primerRead:]
	}
	return getPrimer[c.primerRead:]
}

// isPrimer goes by the phase, since a client can ask for any target, and by the
// target, since a program can call its server's Handler at any time.
func (c *conn) isPrimer(r *http.Request) bool {
	return c.inPrimer() && r.RequestURI == primerTarget
}
