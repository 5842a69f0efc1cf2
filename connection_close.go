package netpoll

import (
	"os"

	"github.com/netpoll/netpoll/internal/sys"
)

// Close closes the connection and wakes the calls that are waiting on it. Output
// that was flushed is still delivered, and pending output is dropped. If a
// Flush was cut short, a TCP peer sees a reset in place of a clean end. If a
// callback is running, teardown follows when it returns, and Close does not wait;
// otherwise Close runs the close callbacks itself, so hold no lock that they take.
// It may be called from anywhere, any number of times, and returns nil.
func (c *connection) Close() error {
	c.push()
	c.mu.Lock()
	c.markClosed(&errClosedLocally)
	c.state.set(closedLocally)
	c.wakeAll() // also if it was closed already, since a Read may be waiting for its turn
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
		c.linger()
	}
	_ = c.transport.watch(c, 0)
}

// checkForReset asks the socket what no read is going to tell, and reports whether it is broken.
func (c *connection) checkForReset() bool {
	var err error
	if !c.state.has(broken) {
		c.transport.withTCP(func(fd int) { err = sys.TakeError(fd) })
	}
	if err != nil {
		c.markBroken(os.NewSyscallError("read", err))
	}
	if c.state.has(broken) {
		c.markPeerClosed()
	}
	return c.state.has(broken)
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
	c.state.set(lingering | listening)
	c.unlock()
	if loop := c.opts.Load().loop; loop != nil {
		loop.freeSeat() // lingering keeps no new client out
	}
}
