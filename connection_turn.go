package netpoll

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A turn lets one Write, or one Read, go on at a time. It is a mutex whose
// waiters can give up: for their timeout, a deadline or Close.
type turn struct{ bits atomic.Uint32 }

const (
	turnTaken   = 1 << iota
	turnWatched // someone awaits its end, and the bits change only under the connection's lock
	turnRetired // teardown has taken it for good
)

// maxOvertaking is how long a waiter lets newcomers take a free turn ahead of it,
// which saves them a trip through the scheduler.
const maxOvertaking = time.Millisecond

func (t *turn) tryTake() bool       { return t.bits.CompareAndSwap(0, turnTaken) }
func (t *turn) is(bits uint32) bool { return t.bits.Load()&bits != 0 }

// watch makes the holder, if there is one, take the connection's lock to end its
// turn. The caller holds that lock.
func (t *turn) watch() {
	for bits := t.bits.Load(); !t.bits.CompareAndSwap(bits, bits|turnWatched); {
		bits = t.bits.Load()
	}
}

// retire takes the turn for good if it is free. If not, the connection is advanced when it is.
func (t *turn) retire() bool {
	if t.watch(); t.is(turnTaken) {
		return false
	}
	t.bits.Store(turnTaken | turnWatched | turnRetired)
	return true
}

// A waiter is a call that is waiting for its turn. Each has its own condition
// variable, so that one's timeout does not wake them all.
type waiter struct {
	turn          *turn
	deadline      *atomic.Int64
	since, expiry instant
	wake          sync.Cond
}

var waiterPool = sync.Pool{New: func() any { return new(waiter) }}

// awaitTurn follows a failed tryTake. It gives up, and returns false, at the
// deadline, at expiry if there is no deadline, or when any flag in ended is set.
func (c *connection) awaitTurn(t *turn, deadline *atomic.Int64, expiry instant, ended flags) (taken bool) {
	x, w := c.more(), waiterPool.Get().(*waiter)
	w.turn, w.deadline, w.since, w.expiry, w.wake.L = t, deadline, now(), expiry, &c.mu
	c.mu.Lock()
	x.waiters = append(x.waiters, w)
	for t.watch(); !c.state.has(ended); w.wake.Wait() {
		if first := x.firstWaiter(t); !t.is(turnTaken) && (first == w || !first.since.add(maxOvertaking).passed()) {
			t.bits.Store(turnTaken | turnWatched)
			taken = true
			break
		}
		if c.due(limitOf(deadline, expiry)) {
			break
		}
	}
	i := slices.Index(x.waiters, w)
	if x.waiters = slices.Delete(x.waiters, i, i+1); len(x.waiters) == 0 && cap(x.waiters) > 8 {
		x.waiters = nil
	}
	if !t.is(turnTaken) {
		c.passTurn(t)
	}
	c.mu.Unlock()
	w.turn, w.deadline, w.wake.L = nil, nil, nil
	waiterPool.Put(w)
	return taken
}

func (c *connection) endTurn(t *turn) {
	if !t.bits.CompareAndSwap(turnTaken, 0) {
		c.endWatchedTurn(t)
	}
}

func (c *connection) endWatchedTurn(t *turn) {
	c.mu.Lock()
	c.passTurn(t)
	c.unlock()
}

// passTurn frees t, and wakes its first waiter.
func (c *connection) passTurn(t *turn) {
	if w := c.more().firstWaiter(t); w != nil {
		t.bits.Store(turnWatched)
		w.wake.Signal()
	} else {
		t.bits.Store(0)
	}
}

func (x *extras) firstWaiter(t *turn) *waiter {
	for _, w := range x.waiters {
		if w.turn == t {
			return w
		}
	}
	return nil
}

// wakeWaiters wakes those that may have to give up, and sets the timer for the rest.
func (c *connection) wakeWaiters(x *extras) {
	for _, w := range x.waiters {
		if c.state.has(closed) || c.due(limitOf(w.deadline, w.expiry)) {
			w.wake.Signal()
		}
	}
}

// takeWriteTurn returns when the write's timeout expires, if it had to wait.
// Unless it fails, the caller must end the turn.
func (c *connection) takeWriteTurn() (instant, error) {
	if c.writeTurn.tryTake() {
		return 0, nil
	}
	expiry := expiry(&c.writeTimeout)
	switch {
	case c.awaitTurn(&c.writeTurn, &c.more().writeDeadline, expiry, closed):
		return expiry, nil
	case c.state.has(closed):
		return 0, c.lockedClosedError("when write")
	}
	return 0, c.timedOut(ErrWriteTimeout)
}

// takeReadTurn is takeWriteTurn for Read.
func (c *connection) takeReadTurn() (instant, error) {
	x := c.more()
	if x.readTurn.tryTake() {
		return 0, nil
	}
	expiry := expiry(&c.readTimeout)
	switch {
	case c.awaitTurn(&x.readTurn, &x.readDeadline, expiry, closedLocally):
		return expiry, nil
	case c.state.has(closedLocally):
		return 0, c.asReadError(errClosedLocally)
	}
	return 0, c.timedOut(ErrReadTimeout)
}
