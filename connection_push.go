package netpoll

import (
	"sync"
	"time"
)

// A Flush that expects another lets the kernel hold a partial packet back, so
// that pipelined replies share packets. The next plain send pushes it out, as do
// a read that has to wait, the end of the handler's run, and Close. If none of
// those comes, a timer does.

const maxHold = time.Millisecond

// The values of connection.holding.
const (
	notListed   = iota
	listedEmpty // on the timer's list, with nothing held
	listedHolding
)

// noteHeld follows a send that may have been held back.
func (c *connection) noteHeld() {
	if c.holding.Load() != listedHolding && c.holding.Swap(listedHolding) == notListed {
		c.reactor.held.add(c)
	}
}

// forgetHeld precedes a plain send, and reports whether anything was held.
func (c *connection) forgetHeld() bool {
	return c.holding.Load() == listedHolding && c.holding.CompareAndSwap(listedHolding, listedEmpty)
}

func (c *connection) push() {
	if c.forgetHeld() {
		c.transport.push()
	}
}

// heldOutput is the one timer for all the connections of a reactor.
type heldOutput struct {
	mu    sync.Mutex
	conns []*connection
	spare []*connection
	timer *time.Timer
}

func (h *heldOutput) add(c *connection) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.conns = append(h.conns, c)
	if h.timer == nil {
		h.timer = time.AfterFunc(maxHold, h.pushAll)
	} else if len(h.conns) == 1 {
		h.timer.Reset(maxHold)
	}
}

func (h *heldOutput) pushAll() {
	h.mu.Lock()
	conns := h.conns
	h.conns, h.spare = h.spare, nil
	h.mu.Unlock()

	for _, c := range conns {
		if c.holding.Swap(notListed) == listedHolding {
			c.transport.push()
		}
	}
	clear(conns)
	h.mu.Lock()
	h.spare = conns[:0]
	h.mu.Unlock()
}
