package netpoll

import (
	"sync/atomic"
	"time"
)

// maxDiscard bounds the input that a lingering connection reads and drops.
const maxDiscard = 64 << 20

// stallTimeout, if not zero, replaces stallLimit's default in tests.
var stallTimeout atomic.Int64

// stallLimit is how long output may make no progress towards a peer that has
// closed its side, or after we have closed ours.
func stallLimit() time.Duration {
	if limit := stallTimeout.Load(); limit != 0 {
		return time.Duration(limit)
	}
	return 30 * time.Second
}

// Close closes the connection and wakes the calls that are waiting on it. Output
// that was flushed is still delivered, and pending output is dropped. If a
// callback is running, teardown follows when it returns, and Close does not wait;
// otherwise Close runs the close callbacks itself, so hold no lock that they take.
// It may be called from anywhere, any number of times, and returns nil.
func (c *connection) Close() error {
	c.push()
	c.mu.Lock()
	c.markClosed(&errClosedLocally)
	c.state.set(closedLocally)
	c.unlockAndTearDown()
	return nil
}

// Detach is Close, except that the descriptor stays open, in non-blocking mode,
// and becomes the caller's. Input that is already buffered is not put back.
// It fails with [ErrUnsupported] under TLS and on the portable backend.
func (c *connection) Detach() error {
	c.push()
	c.mu.Lock()
	defer c.unlockAndTearDown()
	if c.state.has(closed) {
		return c.closedError("when detach")
	}
	if err := c.transport.detach(c); err != nil {
		return err
	}
	c.markClosed(&errClosedLocally)
	c.state.set(closedLocally | broken) // broken, so that it does not linger
	return nil
}

// Hold keeps c open for a reply that another goroutine will write. Until release
// is called, c counts as busy: the peer's half-close, Shutdown, a bad frame and
// the max idle time all wait, as for a running handler. Close does not. Call Hold
// in OnRequest. A second call of release does nothing, and neither does Hold on a
// Connection that is not this package's.
func Hold(c Connection) (release func()) {
	core := coreOf(c)
	if core == nil {
		return func() {}
	}
	core.mu.Lock()
	core.more().holds++
	core.mu.Unlock()
	released := false
	return func() {
		core.touch()
		core.mu.Lock()
		if !released {
			released = true
			core.more().holds--
		}
		core.unlock()
	}
}

// CloseCause returns why c was closed, nil if it is open, or [ErrUnsupported] if
// it is not this package's. It is meant for close callbacks. With errors.Is it matches
// net.ErrClosed after Close, io.EOF after the peer closed, the system's error
// after a reset, [ErrReadTimeout] for a frame that took too long, or one of
// [ErrMessageTooLarge], [ErrBadFrame], [ErrMaxIdleTime], [ErrShutdown] and [ErrPanic].
func CloseCause(c Connection) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "CloseCause on this connection")
	}
	if core.state.has(closed) {
		return *core.cause
	}
	return nil
}

func (c *connection) closeWith(cause error) {
	c.mu.Lock()
	c.markClosed(&cause)
	c.unlock()
}

// drain starts the connection's part in Shutdown.
func (c *connection) drain() {
	c.mu.Lock()
	c.state.set(draining)
	c.receive() // a request that has reached the kernel is served
	c.unlock()
}

func (c *connection) markClosed(cause *error) {
	if !c.state.has(closed) {
		c.cause = cause // before the flag, which publishes it
		c.state.set(closed)
		c.wakeAll()
	}
}

// fail ends a connection that the poller cannot watch.
func (c *connection) fail(err error) {
	c.markClosed(&err)
	c.state.set(broken)
	if c.state.has(lingering) {
		c.release()
	}
	_ = c.transport.watch(c, 0)
}

func (c *connection) markPeerClosed() {
	if !c.state.has(peerClosed) {
		c.state.set(peerClosed)
		c.wakeAll()
	}
}

// teardown runs the close callbacks and gives up the transport.
func (c *connection) teardown() {
	if callback := c.closeCallbacks; callback != nil {
		c.closeCallbacks = callback.next
		defer c.teardown() // deferred, as a callback may call runtime.Goexit
		c.protect(func() { _ = callback.run(c.self()) })
		return
	}
	c.mu.Lock()
	c.reactor.closed[closeKindOf(*c.cause)].Add(1)
	if c.state.has(secured) {
		_ = c.transport.closeWrite() // TLS announces its end
	}
	if x := c.extras.Load(); x != nil {
		x.delivery = delivery{}
	}
	if c.state.set(lingering | listening); c.mustLinger() {
		_ = c.transport.closeWrite()
		c.state.set(unread)
	} else {
		c.release()
	}
	c.unlock()
}

// mustLinger reports whether closing the descriptor now could lose output. It
// would if the peer sent more, as the kernel answers that with a reset.
func (c *connection) mustLinger() bool {
	const blindTime = 500 * time.Millisecond // for systems that do not say, as in net/http
	if c.state.has(broken) {
		return false
	}
	left, known := c.transport.undelivered(c.state.has(inputEnded))
	if left == 0 && known {
		return false
	}
	limit := stallLimit()
	if left == 0 {
		limit = min(limit, blindTime)
	}
	return c.progressing(left, limit)
}

// A delivery tracks output that is waiting for the peer.
type delivery struct {
	left  int
	since instant // when left last changed, or zero
}

// progressing reports whether left has changed within limit, and has the timer
// look again: no event announces an acknowledgement.
func (c *connection) progressing(left int, limit time.Duration) bool {
	d, t := &c.more().delivery, now()
	if d.since == 0 || left != d.left {
		*d = delivery{left, t}
	}
	stuck := time.Duration(t - d.since)
	if stuck >= limit {
		return false
	}
	c.wakeAt(t.add(min(max(stuck, 10*time.Millisecond), time.Second, limit-stuck)))
	return true
}

func (c *connection) release() {
	c.state.clear(lingering)
	_ = c.transport.watch(c, 0) // first, as a duplicate of the descriptor would keep it registered
	c.transport.close()
	c.reactor.remove(c.token)
	if x := c.extras.Load(); x != nil && x.timer != nil {
		x.timer.Stop()
	}
	if loop := c.opts.Load().loop; loop != nil {
		loop.freeSeat()
		loop.leave()
	}
}
