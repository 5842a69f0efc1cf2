package netpoll

import (
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/sys"
)

// This file takes a connection from teardown to the release of its transport. All
// of it runs with mu held.
//
// Closing a socket that then receives input makes the kernel send a reset and drop
// the output that it holds. So a connection lingers until that output is
// acknowledged. If it stops sooner, the kernel goes on alone, and either delivers
// everything or resets. Output that never reached the kernel is different: the
// kernel would end the stream cleanly without it, so we ask for the reset ourselves.

const (
	// maxDiscard bounds the input that a lingering connection reads and drops.
	maxDiscard = 64 << 20
	// blindTime is how long to linger where nothing tells of progress, as in net/http.
	blindTime = 500 * time.Millisecond
	// maxStalls is how many stall limits a peer that keeps sending may acknowledge
	// nothing for. A slow reader's window opens rarely, and until it does only its
	// input tells it from a stalled one.
	maxStalls = 10
)

// lingerers counts the process's lingering connections.
var lingerers atomic.Int64

// admitLingerer leaves most of the process's descriptors to open connections.
func admitLingerer() bool {
	if lingerers.Add(1) <= int64(min(sys.DescriptorLimit()/8, 16<<10)) {
		return true
	}
	lingerers.Add(-1)
	return false
}

// linger is advance's step for a connection that has been torn down.
func (c *connection) linger() {
	if !c.writeTurn.is(turnRetired) {
		if c.writeTurn.retire() { // only now is it known whether a write was cut short
			c.beginLinger()
		}
	} else if out := c.outstanding(); out.delivered() || !c.worthWaitingFor(out) {
		lingerers.Add(-1)
		c.release(c.cutShort() || out.ours > 0)
	}
}

func (c *connection) beginLinger() {
	cut := c.cutShort()
	if c.state.has(secured) && !cut && !c.resetsOnClose() {
		_ = c.transport.closeWrite() // TLS announces its end
	}
	out := c.outstanding()
	if out.delivered() || c.state.has(broken) || c.resetsOnClose() || !admitLingerer() {
		c.release(cut || out.ours > 0)
		return
	}
	if !cut {
		_ = c.transport.closeWrite()
	}
	c.more().progress = nil
	c.state.set(unread)
	c.linger()
}

// cutShort reports whether a Flush has left bytes that will now never be sent.
func (c *connection) cutShort() bool {
	x := c.extras.Load()
	return x != nil && x.unsent
}

// resetsOnClose reports whether the user has set SO_LINGER to zero.
func (c *connection) resetsOnClose() bool {
	var resets bool
	c.transport.withTCP(func(fd int) { resets = sys.ResetsOnClose(fd) })
	return resets
}

// outstanding returns the output that releasing the transport now could lose.
func (c *connection) outstanding() undelivered {
	_, err := c.transport.send(nil, 0, false)
	if err == nil && (c.state.has(broken) || (c.state.has(inputEnded) && !c.cutShort())) {
		return undelivered{} // the kernel has it all, and nothing will provoke a reset
	}
	out := c.transport.undelivered(c.cutShort())
	switch {
	case mustWait(err):
		out.unsure = true // if nothing else is left, the mark of the end is
	case err != nil:
		c.markBroken(err)
	}
	return out
}

func (c *connection) worthWaitingFor(out undelivered) bool {
	if c.state.has(inputEnded) { // then no read would tell of a reset
		c.checkForReset()
	}
	if c.state.has(broken) {
		return false
	}
	x, left, limit := c.more(), int64(out.ours+out.kernels), limits.Stall()
	if left == 0 {
		return c.progressing(0, min(limit, blindTime))
	}
	if p := x.progress; p != nil && p.discarded != x.discarded {
		p.discarded, p.extension = x.discarded, min(time.Duration(now()-p.since), (maxStalls-1)*limit)
	}
	return c.progressing(left, limit)
}

// A progress follows a count whose changes no event announces.
type progress struct {
	count     int64
	since     instant       // when count last changed
	extension time.Duration // of the limit, until it changes again
	discarded int           // how much input has been seen
}

// progressing reports whether count has changed within limit, and has the timer look again.
func (c *connection) progressing(count int64, limit time.Duration) bool {
	x, t := c.more(), now()
	if x.progress == nil || count != x.progress.count {
		x.progress = &progress{count: count, since: t, discarded: x.discarded}
	}
	p := x.progress
	stuck := time.Duration(t - p.since)
	if limit += p.extension; stuck >= limit {
		return false
	}
	c.wakeAt(t.add(min(max(stuck, 10*time.Millisecond), time.Second, limit-stuck)))
	return true
}

func (c *connection) release(reset bool) {
	c.state.clear(lingering)
	_ = c.transport.watch(c, 0) // first, as a duplicate of the descriptor would keep it registered
	c.transport.close(reset)
	c.reactor.remove(c.token)
	if x := c.extras.Load(); x != nil && x.timer != nil {
		x.timer.Stop()
	}
	if loop := c.opts.Load().loop; loop != nil {
		loop.server.Leave()
	}
}
