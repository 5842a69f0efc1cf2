package netpoll

import (
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sched"
)

// An instant is a time on the monotonic clock. Zero means none.
type instant int64

var epoch = time.Now().Add(-time.Nanosecond)

func now() instant { return instant(time.Since(epoch)) }

// add saturates, and never gives zero.
func (t instant) add(d time.Duration) instant {
	if d > time.Duration(math.MaxInt64-t) {
		return math.MaxInt64
	}
	return max(t+instant(d), 1)
}

func (t instant) passed() bool   { return t != 0 && t <= now() }
func (t instant) millis() uint32 { return uint32(time.Duration(t) / time.Millisecond) }

// SetReadTimeout bounds the wait of each later read, and clears the read deadline.
func (c *connection) SetReadTimeout(timeout time.Duration) error {
	if timeout >= 0 {
		c.readTimeout.Store(int64(timeout))
	}
	return c.SetReadDeadline(time.Time{})
}

// SetWriteTimeout bounds the wait of each later write, and clears the write deadline.
func (c *connection) SetWriteTimeout(timeout time.Duration) error {
	if timeout >= 0 {
		c.writeTimeout.Store(int64(timeout))
	}
	return c.SetWriteDeadline(time.Time{})
}

// SetDeadline sets both the read and the write deadline.
func (c *connection) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline overrides the read timeout until t is zero again, also for a
// call that is waiting. Past it Read always fails, and Reader calls fail if they lack data.
func (c *connection) SetReadDeadline(t time.Time) error {
	if !t.IsZero() || c.extras.Load() != nil {
		x := c.more()
		c.setDeadline(&x.readDeadline, &x.readable, t)
	}
	return nil
}

// SetWriteDeadline overrides the write timeout until t is zero again, also for a
// call that is waiting. Past it Write always fails, and Flush fails if it has to wait.
func (c *connection) SetWriteDeadline(t time.Time) error {
	if !t.IsZero() || c.extras.Load() != nil {
		x := c.more()
		c.setDeadline(&x.writeDeadline, &x.writable, t)
	}
	return nil
}

func (c *connection) setDeadline(deadline *atomic.Int64, waiters *sched.Cond, t time.Time) {
	var at instant
	if !t.IsZero() {
		at = now().add(time.Until(t))
	}
	if deadline.Load() != int64(at) {
		c.mu.Lock()
		deadline.Store(int64(at))
		waiters.Broadcast()
		if len(c.more().waiters) > 0 {
			c.wakeAt(max(at, 1)) // with no deadline, their timeouts count again
		}
		c.mu.Unlock()
	}
}

func (c *connection) timedOut(errno syscall.Errno) error { return &exception{errno: errno, conn: c} }

// expiry returns when a wait that starts now runs out of the given timeout.
func expiry(timeout *atomic.Int64) instant {
	if d := timeout.Load(); d > 0 {
		return now().add(time.Duration(d))
	}
	return 0
}

// limitOf returns the deadline if there is one, and otherwise the timeout's expiry.
func limitOf(deadline *atomic.Int64, expiry instant) instant {
	if at := deadline.Load(); at != 0 {
		return instant(at)
	}
	return expiry
}

// due reports whether t has passed. If it is still to come, the connection is
// advanced and its waiters are woken by then.
func (c *connection) due(t instant) bool {
	if t == 0 {
		return false
	}
	if t.passed() {
		return true
	}
	c.wakeAt(t)
	return false
}

// wakeAt sets the connection's one timer, unless it will fire sooner anyway.
// It is never put back or stopped for a wait that has ended, so a timeout on
// every request costs one timer operation per timeout period.
func (c *connection) wakeAt(t instant) {
	x := c.more()
	if x.timerAt != 0 && x.timerAt <= t {
		return
	}
	x.timerAt = t
	if d := time.Duration(t - now()); x.timer == nil {
		x.timer = time.AfterFunc(d, c.onTimer)
	} else {
		x.timer.Reset(d)
	}
}

func (c *connection) onTimer() {
	c.mu.Lock()
	x := c.more()
	if x.timerAt = 0; x.backingOff {
		x.backingOff = false
		c.state.set(awaitingRoom)
	}
	c.wakeAll()
	c.unlock()
}

func (c *connection) wakeAll() {
	if x := c.extras.Load(); x != nil {
		x.readable.Broadcast()
		x.writable.Broadcast()
		c.wakeWaiters(x)
	}
}

// wait releases mu until cond is signalled, or for a moment if there is work to
// start. Either way the caller must check its condition again.
func (c *connection) wait(cond *sched.Cond) {
	state, written := c.state.load(), c.in.WritePos()
	todo := c.advance()
	if todo == 0 && state == c.state.load() && written == c.in.WritePos() {
		cond.Wait()
		return
	}
	c.mu.Unlock()
	c.start(todo)
	c.mu.Lock()
}

// touch restarts the clock of WithMaxIdleTime.
func (c *connection) touch() {
	if c.opts.Load().maxIdleTime > 0 {
		c.more().lastActive.Store(int64(now()))
	}
}
