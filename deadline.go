package netpoll

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
)

// A direction is one half of a connection.
type direction uint8

const (
	reading direction = iota
	writing
)

// timeLimits are made when a connection first gets a timeout or a deadline that its settings do not give it.
type timeLimits [2]struct{ timeout, deadline atomic.Int64 }

func (c *connection) timeLimits() *timeLimits {
	if u := c.user.Load(); u != nil {
		return u.timeLimits.Load()
	}
	return nil
}

func (c *connection) ownTimeLimits() *timeLimits {
	u := c.ownUserState()
	if u.timeLimits.Load() == nil {
		own := new(timeLimits)
		own[reading].timeout.Store(int64(c.settings.timeouts[reading]))
		own[writing].timeout.Store(int64(c.settings.timeouts[writing]))
		u.timeLimits.CompareAndSwap(nil, own)
	}
	return u.timeLimits.Load()
}

func (c *connection) timeout(d direction) time.Duration {
	if own := c.timeLimits(); own != nil {
		return time.Duration(own[d].timeout.Load())
	}
	return c.settings.timeouts[d]
}

func (c *connection) deadline(d direction) clock.Instant {
	if own := c.timeLimits(); own != nil {
		return clock.Instant(own[d].deadline.Load())
	}
	return 0
}

// SetReadTimeout bounds the wait of each later read, and clears the read deadline.
func (c *connection) SetReadTimeout(timeout time.Duration) error {
	return c.setTimeout(reading, timeout)
}

// SetWriteTimeout bounds the wait of each later write, and clears the write deadline.
func (c *connection) SetWriteTimeout(timeout time.Duration) error {
	return c.setTimeout(writing, timeout)
}

// SetDeadline sets both the read and the write deadline.
func (c *connection) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline overrides the read timeout until t is zero again, also for a
// call that is waiting. Past it Read always fails, and Reader calls fail if they lack data.
func (c *connection) SetReadDeadline(t time.Time) error { return c.setDeadline(reading, t) }

// SetWriteDeadline overrides the write timeout until t is zero again, also for a
// call that is waiting. Past it Write always fails, and Flush fails if it has to wait.
func (c *connection) SetWriteDeadline(t time.Time) error { return c.setDeadline(writing, t) }

func (c *connection) setTimeout(d direction, timeout time.Duration) error {
	if timeout >= 0 && timeout != c.timeout(d) {
		c.ownTimeLimits()[d].timeout.Store(int64(timeout))
		if d == writing && c.writeLock.is(lockQueued) { // advance, so that it applies to the queue
			c.mu.Lock()
			c.unlock()
		}
	}
	return c.setDeadline(d, time.Time{})
}

func (c *connection) setDeadline(d direction, t time.Time) error {
	var at clock.Instant
	if !t.IsZero() {
		at = c.clock().At(t)
	}
	if at == c.deadline(d) {
		return nil
	}
	own := c.ownTimeLimits()
	c.mu.Lock()
	defer c.mu.Unlock()
	if own[d].deadline.Store(int64(at)); c.waits != nil {
		if d == reading {
			c.wakeReader()
		} else {
			c.wakeWriter()
		}
		if len(c.waits.queue) > 0 {
			c.wakeAt(max(at, 1)) // with no deadline, their timeouts count again
		}
	}
	return nil
}

func (c *connection) timedOut(errno syscall.Errno) error { return &exception{errno: errno, conn: c} }

// expiry returns when a wait that starts now runs out of its timeout, or zero if there is none.
func (c *connection) expiry(d direction) clock.Instant {
	return c.clock().After(c.timeout(d))
}

// limit returns the deadline if there is one, and otherwise the timeout's expiry.
func (c *connection) limit(d direction, expiry clock.Instant) clock.Instant {
	if at := c.deadline(d); at != 0 {
		return at
	}
	return expiry
}

// SetReadIdle has onIdle called, on a worker, each time that nothing has arrived on c
// for d. What is sent meanwhile makes no difference, and time does not count while
// reading is paused. It is meant for heartbeats, and holds no goroutine.
//
// Calls of onIdle wait for OnConnect and never overlap each other, but may overlap
// OnRequest. Teardown waits for one that is running. A later SetReadIdle replaces
// this one and starts the clock again, and a d of zero turns it off.
func SetReadIdle(c Connection, d time.Duration, onIdle func(Connection)) error {
	core := coreOf(c)
	switch {
	case core == nil:
		return Exception(ErrUnsupported, "SetReadIdle on this connection")
	case d < 0:
		return positive("SetReadIdle", int64(d))
	case d > 0 && onIdle == nil:
		return errors.New("netpoll: SetReadIdle needs a function")
	}
	core.mu.Lock()
	defer core.unlock()
	if core.state.has(closed) {
		return core.closedError("when set read idle")
	}
	if core.watchSilence(d > 0); d > 0 {
		core.ownUserState().readIdle = &readIdle{period: d, onIdle: onIdle, since: core.clock().Now()}
	}
	return nil
}

// A readIdle is a call of SetReadIdle.
type readIdle struct {
	period time.Duration
	onIdle func(Connection)
	since  clock.Instant // when the present silence began
}

// The rest of this file needs mu held, except for touch.

// due reports whether t has passed. If it is still to come, the connection is
// advanced and its waiters are woken by then.
func (c *connection) due(t clock.Instant) bool { return t != 0 && c.dueAt(t, c.clock().Now()) }

func (c *connection) dueAt(t, now clock.Instant) bool {
	if t > now {
		c.reactor.alarms.Set(c.owner(), t, now)
	}
	return t <= now
}

// wakeAt has the connection advanced and its waiters woken at t, or sooner.
func (c *connection) wakeAt(t clock.Instant) { c.reactor.alarms.Set(c.owner(), t, c.clock().Now()) }

// stopAlarmIfOver keeps the reactor from holding on to a connection that nothing can wake any more.
func (c *connection) stopAlarmIfOver() {
	if c.state.phase() == phaseReleased && c.waits == nil {
		c.reactor.alarms.Stop(c.owner())
	}
}

// endSilence restarts the clock of SetReadIdle.
func (c *connection) endSilence() {
	if c.state.has(watchingSilence) {
		c.user.Load().readIdle.since = c.clock().Now()
	}
}

// silenceOver reports whether onIdle is due, and otherwise sets the alarm for when it may be.
func (c *connection) silenceOver() bool {
	idle := c.user.Load().readIdle
	if c.state.has(paused | handshaking) {
		c.endSilence()
	}
	return c.due(idle.since.Add(idle.period))
}

// markActive restarts the clock of WithMaxIdleTime for a caller that goes on to
// advance. It leaves reading the clock to idleFor, so that a request reads it once.
func (c *connection) markActive() {
	if last := c.lastActive.Load(); last > 0 {
		c.lastActive.CompareAndSwap(last, 0) // startTiming does not take the lock
	}
}

// touch is markActive for any other caller. A running handler marks its own end.
func (c *connection) touch() {
	if c.settings.maxIdleTime > 0 {
		c.stampActive()
	}
}

func (c *connection) stampActive() {
	if last := c.lastActive.Load(); last >= 0 && !c.state.has(serving) {
		c.lastActive.CompareAndSwap(last, int64(c.clock().Now())) // a handler may have begun since
	}
}

// idleFor is due for the time when the connection will have been idle for d.
func (c *connection) idleFor(d time.Duration) bool {
	since, now := clock.Instant(c.lastActive.Load()), c.clock().Now()
	if since == 0 {
		since = now
		c.lastActive.Store(int64(now))
	}
	return c.dueAt(since.Add(d), now)
}
