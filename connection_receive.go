package netpoll

import (
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/transport"
)

// This file decides how much input is read, and when. It runs with mu held,
// except where a comment says otherwise.

// readsPerEvent keeps a flood from starving the other connections of a poller.
const readsPerEvent = 4

// receive reads what has arrived, as far as there is room, and returns how much.
func (c *connection) receive() (total int) {
	for reads := 0; c.interest()&readable != 0; reads++ {
		if c.state.has(bypassed) {
			c.wakeReader()
			break
		}
		room := c.room()
		if room <= 0 {
			c.pause()
			break
		}
		if c.state.load()&(relaying|closed) == relaying {
			c.requestPump()
			break
		}
		if reads == readsPerEvent {
			c.receiveLater()
			break
		}
		n, err := c.readOnce(room)
		total += n
		if err != nil {
			if err != transport.ErrWouldBlock {
				c.endInput(err)
			}
			break
		}
		if n == room && room < c.worthwhileRead() {
			// The message limit cut this read short. A reader who keeps making a
			// little room would otherwise keep the pause from ever beginning.
			c.pause()
			break
		}
	}
	if total > 0 {
		c.countReceived(total)
		if w := c.waits; w != nil && w.wanted > 0 && c.Len() >= w.wanted {
			c.wakeReader()
		}
	}
	return total
}

func (c *connection) countReceived(n int) {
	c.counters().bytesIn.Add(int64(n))
	c.markHeard()
	c.endSilence()
	c.markActive()
}

// room returns how much may be read now.
func (c *connection) room() int {
	s, settings := c.state.load(), c.settings
	if s&closed != 0 {
		if s&peerClosed != 0 || c.ownEnding().discarded < maxDiscard { // the kernel's buffer bounds what precedes a FIN
			return buffer.ReadSize
		}
		return 0
	}
	if s&relaying != 0 {
		return c.relayEnd().room()
	}
	needed := c.awaited()
	// A stuck Flush's peer may not read until we do. And with OnConnect over and no
	// handler, perhaps nobody will consume, yet teardown waits for the input's end.
	if c.writer.has(flushStuck) || (s&(peerClosed|serving) == peerClosed && c.callbacks().onlyOnConnect()) {
		needed = max(needed, settings.maxMessage)
	}
	buffered, target := c.Len(), max(settings.readLimit, needed)
	if buffered >= target {
		return 0
	}
	// A read may overshoot the read limit, but not the message limit. Near that one
	// the pause goes on until a worthwhile read fits, unless more bytes are needed.
	if s&paused != 0 && needed <= buffered && c.nearWaitLimit(buffered) {
		return 0
	}
	return min(max(target-buffered, c.worthwhileRead()), settings.waitLimit-buffered)
}

// nearWaitLimit reports whether too little room is left under waitLimit to repay a read. It needs no lock.
func (c *connection) nearWaitLimit(buffered int) bool {
	return c.settings.waitLimit-buffered < min(c.worthwhileRead(), c.settings.waitLimit/2)
}

// worthwhileRead is the smallest read that repays its system call.
func (c *connection) worthwhileRead() int { return min(max(c.settings.readLimit, 4<<10), 64<<10) }

// awaited returns the length that a reader, a frame or a stalled handler is waiting for.
func (c *connection) awaited() (n int) {
	if c.waits != nil {
		n = c.waits.wanted
	}
	if need := c.peekRequests().need; need != 0 && need != never && !c.state.has(serving) {
		n = max(n, int(min(need-c.in.ReadPos(), int64(c.settings.maxMessage))))
	}
	return n
}

func (c *connection) readOnce(room int) (n int, err error) {
	switch {
	case c.keepsMessages():
		return c.receiveMessage()
	case c.state.has(closed):
		n, err = buffer.Discard(c.layer())
		c.ownEnding().discarded += n
		return n, err
	}
	if upper := c.upper.Load(); upper != nil {
		return c.in.Fill(*upper, room, c.awaited())
	}
	return c.in.Fill(c.socket, room, c.awaited())
}

// reserve is [buffer.Input.Reserve], which would join the messages of a packet socket.
func (c *connection) reserve(n int) (next int) {
	if c.keepsMessages() {
		return n
	}
	return c.in.Reserve(n)
}

// keepsMessages is false under TLS, which makes a stream of any socket. It needs no lock.
func (c *connection) keepsMessages() bool { return c.traits.has(packets) && c.upper.Load() == nil }

// messages are the bounds within a packet socket's input. That is still one run of
// bytes, which is what Reader calls see; only Read and WriteTo go by the bounds.
type messages struct {
	buffer.Messages
	emptyErr error // what Read gives for an empty one
}

func (c *connection) messages() *messages {
	r := c.keepRequests()
	if r.messages == nil {
		r.messages = new(messages)
	}
	return r.messages
}

// receiveMessage is readOnce for a packet socket.
func (c *connection) receiveMessage() (int, error) {
	b, err := c.socket.RecvMessage()
	if b == nil {
		return 0, err
	}
	n, m := b.Len, c.messages()
	switch {
	case c.state.has(closed):
		c.ownEnding().discarded += n
		b.Release()
	case n == 0:
		m.Add(0)
		m.emptyErr, err = err, nil
		c.wakeReader()
		b.Release()
	default:
		m.Add(n)
		c.in.Add(b)
	}
	return n, err
}
