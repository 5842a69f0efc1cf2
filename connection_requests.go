package netpoll

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
)

// This file divides the input into requests, and decides when the handler is called.

// requests is the state of a connection's unfinished requests, and returns to a pool
// when there are none. The connection's lock guards it. With a Framer it stays
// attached while the handler runs, so that goroutine uses frame without the lock.
type requests struct {
	need     int64     // the handler is due once the input reaches this position
	holds    int       // calls of Hold that are not yet released
	drainEnd int64     // the position from which Shutdown lets no request begin, or zero
	messages *messages // on a packet socket
	frame    frame
}

// A frame is what the Framer has found at the front of the input.
type frame struct {
	start, end int64 // positions in the stream; end is stale until the framer can tell
	scanned    int
	version    int           // the callbacks' count of replacements when it was measured
	deadline   clock.Instant // zero unless the frame is incomplete; then Never, if it has no time limit
	err        error         // closes the connection, once the replies to earlier frames are out
}

// never is a position that no input reaches.
const never = math.MaxInt64

var (
	requestsPool = sync.Pool{New: func() any { return new(requests) }}
	noRequests   requests // never written to
)

// peekRequests returns the requests for reading only.
func (c *connection) peekRequests() *requests {
	if c.requests != nil {
		return c.requests
	}
	return &noRequests
}

// keepRequests returns the requests for writing.
func (c *connection) keepRequests() *requests {
	if c.requests == nil {
		c.requests = requestsPool.Get().(*requests)
	}
	return c.requests
}

// tidyRequests is peekRequests after giving them back, if nothing is unfinished.
func (c *connection) tidyRequests() *requests {
	r := c.requests
	if r == nil {
		return &noRequests
	}
	if r.need != 0 || r.holds > 0 || r.messages != nil || r.drainEnd != 0 || r.frame.deadline != 0 || r.frame.end > c.in.ReadPos() {
		return r
	}
	c.requests = nil
	*r = requests{}
	requestsPool.Put(r)
	return &noRequests
}

// dropRequests forgets an unfinished request, as the handler is not to be called again.
func (c *connection) dropRequests() {
	if r := c.requests; r != nil {
		*r = requests{holds: r.holds}
		c.tidyRequests()
	}
}

func (c *connection) setNeed(position int64) {
	if position != c.peekRequests().need {
		c.keepRequests().need = position
	}
}

// forgetRequests is for a handshake, after which the input starts afresh. The frame
// is the reader's, and is forgotten only if the caller has taken its bytes.
func (c *connection) forgetRequests(tookInput bool) {
	if r := c.requests; r != nil {
		if r.need, r.drainEnd, r.messages = 0, 0, nil; tookInput {
			r.frame = frame{}
		}
	}
}

// hasRequest reports whether calling the handler could lead anywhere.
func (c *connection) hasRequest() bool {
	return c.Len() > 0 && c.in.WritePos() >= c.peekRequests().need && !c.pastDrainEnd()
}

// maxHandovers bounds how often one run offers the same bytes to a newly set
// handler or Framer, so that a handler that only sets itself again cannot spin.
const maxHandovers = 8

// serveRequests calls the handler for as long as it makes progress. It returns
// the position that the input must reach before it is worth calling again, and
// the callbacks in force when it found that out.
func (c *connection) serveRequests() (need int64, callbacks *callbacks) {
	ctx, self := c.context(), c.self()
	untimed := 1 // calls that need no reading of the clock; startTiming has served the first
	for handovers := 0; ; {
		callbacks = c.callbacks()
		start, end := c.in.ReadPos(), c.in.WritePos()
		s := c.state.load()
		if start == end || s&(closed|relaying) != 0 || callbacks.onRequest == nil {
			return 0, callbacks
		}
		if s&draining != 0 && !c.admitWhileDraining() {
			return 0, callbacks
		}
		if callbacks.framer != nil {
			if need = c.findFrame(callbacks); need > 0 {
				return need, callbacks
			}
		}

		if untimed--; untimed < 0 {
			untimed = c.restartTiming()
		}
		_ = callbacks.onRequest(ctx, self)

		if c.in.ReadPos() != start || c.tookEmptyMessage() {
			handovers = 0
			continue
		}
		latest := c.callbacks()
		if handovers++; latest.replacements == callbacks.replacements || handovers > maxHandovers {
			return end + 1, latest
		}
	}
}

// admitWhileDraining reports whether the next request may begin. The first call
// draws the line after what is buffered, so steady traffic cannot hold up Shutdown.
func (c *connection) admitWhileDraining() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.keepRequests(); r.drainEnd == 0 {
		r.drainEnd = c.in.WritePos()
	}
	return !c.pastDrainEnd()
}

func (c *connection) pastDrainEnd() bool {
	end := c.peekRequests().drainEnd
	return end != 0 && c.in.ReadPos() >= end
}

// findFrame returns zero if a whole frame is buffered, and otherwise the
// position that the input must reach before it is worth asking again.
func (c *connection) findFrame(callbacks *callbacks) (need int64) {
	f, start := &c.requests.frame, c.in.ReadPos()
	if f.version != callbacks.replacements && f.start == start { // the Framer may have changed
		*f = frame{start: start, version: callbacks.replacements, deadline: f.deadline}
	}
	if f.end <= start {
		if f.start != start {
			*f = frame{start: start, version: callbacks.replacements}
		}
		if _, removed := callbacks.framer.(noFramer); removed {
			f.deadline = 0
			return 0
		}
		if f.err = c.measureFrame(f, callbacks.framer); f.err != nil {
			return never
		}
	}
	switch size := int(f.end - start); {
	case f.end <= start:
		need = start + int64(f.scanned) + 1
	case f.end <= c.in.WritePos():
		if f.deadline != 0 {
			f.deadline = 0
			c.mu.Lock()
			c.in.ExpectLike(size)
			c.mu.Unlock()
		}
		return 0
	case size > buffer.ReadSize:
		c.mu.Lock()
		need = start + int64(c.reserve(size))
		c.mu.Unlock()
	default:
		need = f.end
	}
	if f.deadline == 0 {
		if f.deadline = c.expiry(reading); f.deadline == 0 {
			f.deadline = clock.Never
		}
	}
	return need
}

func (c *connection) measureFrame(f *frame, framer Framer) error {
	for f.scanned < len(c.in.Window()) || c.in.LookFurther() {
		data := c.in.Window()
		size, err := framer.FrameSize(data, f.scanned)
		switch {
		case err != nil && errors.Is(err, ErrMessageTooLarge):
			return err
		case err != nil:
			return fmt.Errorf("%w: %w", ErrBadFrame, err)
		case size < 0:
			return fmt.Errorf("%w: size %d", ErrBadFrame, size)
		case size > c.settings.maxMessage:
			return buffer.TooLarge(int64(size), c.settings.maxMessage)
		case size > 0:
			f.end = f.start + int64(size)
			return nil
		}
		f.scanned = len(data)
	}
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
	core.keepRequests().holds++
	core.mu.Unlock()
	released := false
	return func() {
		core.mu.Lock()
		if !released {
			released = true
			core.endHold()
		}
		core.unlock()
	}
}

func (c *connection) endHold() {
	c.keepRequests().holds--
	c.markActive()
}
