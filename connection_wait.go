package netpoll

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/sched"
)

// This file has the ways in which a call waits: for input, for room to send, and
// for another call to finish.

// waits is what a connection needs only while a call is waiting. The connection's lock guards it.
type waits struct {
	users       int
	input, room sched.Cond
	wanted      int       // the length that a reader is waiting for
	unsent      int       // what is left of the write that is waiting for room
	queue       []*waiter // for either callLock, oldest first
}

var waitsPool = sync.Pool{New: func() any { return new(waits) }}

// beginWait must be followed by endWait.
func (c *connection) beginWait() *waits {
	if c.waits == nil {
		c.waits = waitsPool.Get().(*waits)
		c.waits.input.Init(&c.mu)
		c.waits.room.Init(&c.mu)
	}
	c.waits.users++
	return c.waits
}

func (c *connection) endWait() {
	w := c.waits
	if w.users--; w.users == 0 {
		c.waits = nil
		w.input.Init(nil) // or the pool would keep the connection alive
		w.room.Init(nil)
		waitsPool.Put(w)
		c.stopAlarmIfOver()
	}
}

// wait releases mu until cond is signalled, or for a moment if there is work to
// start. Either way the caller must check its condition again.
func (c *connection) wait(cond *sched.Cond) {
	state, written := c.state.load(), c.in.WritePos()
	todo := c.advance()
	if todo == 0 && state == c.state.load() && written == c.in.WritePos() {
		c.reactor.waitOn(cond)
		return
	}
	c.mu.Unlock()
	c.dispatch(todo, nil)
	c.mu.Lock()
}

func (c *connection) wakeReader() {
	if c.waits != nil {
		c.waits.input.Broadcast()
	}
}

func (c *connection) wakeWriter() {
	if c.waits != nil {
		c.waits.room.Broadcast()
	}
}

// wakeAll wakes every call that may have to give up, and sets the alarm for those that stay queued.
func (c *connection) wakeAll() {
	if c.waits == nil {
		return
	}
	c.wakeReader()
	c.wakeWriter()
	for _, w := range c.waits.queue {
		if c.state.has(closed) || c.due(c.limit(w.direction, w.expiry)) {
			w.wake.Signal()
		}
	}
}

// A callLock lets one Read, or one write, go on at a time. It is a mutex whose
// waiters can give up: for their timeout, a deadline or Close.
type callLock struct{ bits atomic.Uint32 }

const (
	lockTaken   = 1 << iota
	lockAwaited // someone awaits its release, and the bits change only under the connection's lock
	lockRetired // teardown has taken it for good
	lockQueued  // the connection has an outbox, and the bits change only under the connection's lock
)

// maxOvertaking is how long a waiter lets newcomers take a free lock ahead of it,
// which saves them a trip through the scheduler.
const maxOvertaking = time.Millisecond

func (l *callLock) tryTake() bool       { return l.bits.CompareAndSwap(0, lockTaken) }
func (l *callLock) is(bits uint32) bool { return l.bits.Load()&bits != 0 }

// The methods of callLock from here on need the connection's lock held.

// mark makes the holder, if there is one, take the connection's lock to release this one.
func (l *callLock) mark(why uint32) {
	for bits := l.bits.Load(); !l.bits.CompareAndSwap(bits, bits|why); {
		bits = l.bits.Load()
	}
}

// unmark and set may be called only on a lock that is marked, or else taken by the caller.
func (l *callLock) unmark(why uint32) { l.bits.Store(l.bits.Load() &^ why) }
func (l *callLock) set(bits uint32)   { l.bits.Store(l.bits.Load()&lockQueued | bits) }

// retire takes the lock for good if it is free. If not, the connection is advanced when it is.
func (l *callLock) retire() bool {
	if l.mark(lockAwaited); l.is(lockTaken) {
		return false
	}
	l.set(lockTaken | lockAwaited | lockRetired)
	return true
}

// takeBehindQueue follows a failed tryTake, and takes writeLock if no other write has or awaits it.
func (c *connection) takeBehindQueue() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writeLock.bits.CompareAndSwap(lockQueued, lockQueued|lockTaken) || c.writeLock.tryTake()
}

// A waiter is a call that is queued for a callLock. Each has its own condition
// variable, so that one's timeout does not wake them all.
type waiter struct {
	lock          *callLock
	direction     direction
	since, expiry clock.Instant
	wake          sync.Cond
}

var waiterPool = sync.Pool{New: func() any { return new(waiter) }}

// lockWrites returns when the write's timeout expires, if it had to wait. Unless
// it fails, the caller must unlock writeLock.
func (c *connection) lockWrites() (clock.Instant, error) {
	if c.writeLock.tryTake() {
		return 0, nil
	}
	switch expiry, taken := c.queueFor(&c.writeLock, writing, closed); {
	case taken:
		return expiry, nil
	case c.state.has(closed):
		return 0, c.lockedClosedError("when write")
	}
	return 0, c.timedOut(ErrWriteTimeout)
}

// lockReads is lockWrites for Read and readLock.
func (c *connection) lockReads() (clock.Instant, error) {
	if c.readLock.tryTake() {
		return 0, nil
	}
	switch expiry, taken := c.queueFor(&c.readLock, reading, closedLocally); {
	case taken:
		return expiry, nil
	case c.state.has(closedLocally):
		return 0, c.asReadError(errClosedLocally)
	}
	return 0, c.timedOut(ErrReadTimeout)
}

// queueFor follows a failed tryTake, and starts the call's timeout. It gives up
// when that or the deadline has passed, or when any flag in ended is set.
func (c *connection) queueFor(l *callLock, d direction, ended flags) (expiry clock.Instant, taken bool) {
	w, expiry := waiterPool.Get().(*waiter), c.expiry(d)
	w.lock, w.direction, w.since, w.expiry, w.wake.L = l, d, c.clock().Now(), expiry, &c.mu
	c.mu.Lock()
	all := c.beginWait()
	all.queue = append(all.queue, w)
	for l.mark(lockAwaited); !c.state.has(ended); c.reactor.waitOn(&w.wake) {
		if first := c.firstWaiter(l); !l.is(lockTaken) && (first == w || !c.clock().Passed(first.since.Add(maxOvertaking))) {
			l.set(lockTaken | lockAwaited)
			taken = true
			break
		}
		if c.due(c.limit(d, expiry)) {
			break
		}
	}
	i, last := slices.Index(all.queue, w), len(all.queue)-1
	copy(all.queue[i:], all.queue[i+1:])
	all.queue[last], all.queue = nil, all.queue[:last]
	if c.endWait(); l.is(lockTaken) {
		c.mu.Unlock()
	} else {
		c.passOnLock(l)
		c.unlock()
	}
	w.lock, w.wake.L = nil, nil
	waiterPool.Put(w)
	return expiry, taken
}

func (c *connection) unlockCall(l *callLock) {
	if !l.bits.CompareAndSwap(lockTaken, 0) {
		c.unlockAwaited(l)
	}
}

func (c *connection) unlockAwaited(l *callLock) {
	c.mu.Lock()
	c.passOnLock(l)
	c.unlock()
}

// passOnLock frees l, and wakes its first waiter.
func (c *connection) passOnLock(l *callLock) {
	if w := c.firstWaiter(l); w != nil {
		l.set(lockAwaited)
		w.wake.Signal()
	} else {
		l.set(0)
	}
}

func (c *connection) firstWaiter(l *callLock) *waiter {
	if c.waits != nil {
		for _, w := range c.waits.queue {
			if w.lock == l {
				return w
			}
		}
	}
	return nil
}
