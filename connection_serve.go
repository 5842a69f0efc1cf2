package netpoll

import (
	"fmt"

	"github.com/netpoll/netpoll/internal/logging"
)

// maxHandovers bounds how often one run offers the same bytes to a newly set
// handler, so that a handler that only sets itself again cannot spin.
const maxHandovers = 8

// serve is the run that advance grants with running.
func (c *connection) serve() {
	var (
		need     int64
		lastUsed *options
	)
	defer func() { // deferred, as a handler may call runtime.Goexit
		c.push()
		c.touch()
		c.mu.Lock()
		c.state.clear(running | connecting)
		if c.need = 0; lastUsed != nil && lastUsed.replacements == c.opts.Load().replacements {
			c.need = need
		}
		c.unlockAndTearDown()
	}()
	c.protect(func() {
		if c.state.load()&(connecting|closed) == connecting {
			c.setContext(c.opts.Load().onConnect(c.ctx, c.self()))
			c.mu.Lock()
			c.state.clear(connecting)
			c.unlock()
		}
		need, lastUsed = c.serveRequests()
	})
}

// serveRequests calls the handler for as long as it makes progress. It returns
// the position that the input must reach before it is worth calling again, and
// the options in force when it found that out.
func (c *connection) serveRequests() (need int64, opts *options) {
	for handovers := 0; ; {
		opts = c.opts.Load()
		start, end := c.in.ReadPos(), c.in.WritePos()
		s := c.state.load()
		if start == end || s&closed != 0 || opts.onRequest == nil {
			return 0, opts
		}
		if s&draining != 0 && !c.admitWhileDraining() {
			return 0, opts
		}
		if opts.framer != nil {
			if need = c.findFrame(opts); need > 0 {
				return need, opts
			}
		}

		_ = opts.onRequest(c.ctx, c.self())

		if c.in.ReadPos() != start || c.tookEmptyMessage() {
			handovers = 0
			continue
		}
		latest := c.opts.Load()
		if handovers++; latest.replacements == opts.replacements || handovers > maxHandovers {
			return end + 1, latest
		}
	}
}

// admitWhileDraining reports whether the next request may begin. The first call
// draws the line after what is buffered, so steady traffic cannot hold up Shutdown.
func (c *connection) admitWhileDraining() bool {
	if x := c.more(); x.drainEnd == 0 {
		x.drainEnd = c.in.WritePos()
	}
	return !c.pastDrainEnd()
}

func (c *connection) pastDrainEnd() bool {
	x := c.extras.Load()
	return x != nil && x.drainEnd != 0 && c.in.ReadPos() >= x.drainEnd
}

// notify is the run that advance grants with notifying.
func (c *connection) notify() {
	defer func() {
		c.mu.Lock()
		c.state.clear(notifying)
		c.unlockAndTearDown()
	}()
	c.protect(func() { c.opts.Load().onDisconnect(c.ctx, c.self()) })
}

// protect runs user code. If that panics or ends its goroutine, it closes the connection.
func (c *connection) protect(callback func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		value := recover()
		if value == nil {
			value = "runtime.Goexit"
		}
		logging.Panic(value, "remote", c.knownAddresses().remote)
		c.closeWith(fmt.Errorf("%w: %v", ErrPanic, value))
	}()
	callback()
	returned = true
}
