package netpoll

import (
	"io"

	"github.com/netpoll/netpoll/internal/buffer"
)

// This file moves input from the transport into the buffer. All of it runs with mu held.

const (
	// readsPerTurn keeps a flood from starving the other connections of a poller.
	readsPerTurn = 4

	// maxPacket is above the largest message that a unix socket sends by default.
	maxPacket = 256 << 10
)

// receive reads what has arrived, as far as there is room, and returns how much.
func (c *connection) receive() (total int) {
	for reads := 0; c.interest()&readable != 0; reads++ {
		if c.state.has(bypassed) {
			c.more().readable.Broadcast()
			break
		}
		room := c.room()
		if room <= 0 {
			// A reader who makes room after this sees the flag; advance sees one who did before.
			c.state.set(paused)
			break
		}
		if reads == readsPerTurn {
			c.state.set(unread)
			break
		}
		n, err := c.readOnce(room)
		total += n
		if err != nil {
			if err != errWouldBlock {
				c.endInput(err)
			}
			break
		}
		if n == room && room < worthwhileRead(c.opts.Load()) {
			// The message limit cut this read short. A reader who keeps making a
			// little room would otherwise keep the pause from ever beginning.
			c.state.set(paused)
			break
		}
	}
	if total > 0 {
		c.countReceived(total)
		if x := c.extras.Load(); x != nil && x.wanted > 0 && c.Len() >= x.wanted {
			x.readable.Broadcast()
		}
	}
	return total
}

func (c *connection) countReceived(n int) {
	c.reactor.bytesIn.Add(int64(n))
	c.touch()
}

// room returns how much may be read now.
func (c *connection) room() int {
	s, opts := c.state.load(), c.opts.Load()
	if s&closed != 0 {
		if s&peerClosed != 0 || c.more().discarded < maxDiscard { // what precedes a FIN is bounded too
			return buffer.ReadSize
		}
		return 0
	}
	needed := c.awaited()
	// A stuck Flush's peer may not read until we do. And with OnConnect over and no
	// handler, perhaps nobody will consume, yet teardown waits for the input's end.
	if s&flushStuck != 0 || (s&(peerClosed|running) == peerClosed && opts.onConnect != nil && opts.onRequest == nil) {
		needed = max(needed, opts.maxMessage)
	}
	buffered, target := c.Len(), max(opts.readLimit, needed)
	if buffered >= target {
		return 0
	}
	// A read may overshoot the read limit, but not the message limit. Near that one
	// the pause goes on until a worthwhile read fits, unless more bytes are needed.
	worthwhile, free := worthwhileRead(opts), opts.waitLimit-buffered
	if s&paused != 0 && needed <= buffered && free < min(worthwhile, opts.waitLimit/2) {
		return 0
	}
	return min(max(target-buffered, worthwhile), free)
}

// worthwhileRead is the smallest read that repays its system call.
func worthwhileRead(opts *options) int { return min(max(opts.readLimit, 4<<10), 64<<10) }

// awaited returns the length that a reader, a frame or a stalled handler is waiting for.
func (c *connection) awaited() (n int) {
	if x := c.extras.Load(); x != nil {
		n = x.wanted
	}
	if c.need != 0 && c.need != never && !c.state.has(running) {
		n = max(n, int(min(c.need-c.in.ReadPos(), int64(c.opts.Load().maxMessage))))
	}
	return n
}

func (c *connection) readOnce(room int) (int, error) {
	if c.keepsMessages() {
		return c.receiveMessage()
	}
	if c.state.has(closed) {
		n, err := buffer.Discard((*inputSource)(c))
		c.more().discarded += n
		return n, err
	}
	return c.in.Fill((*inputSource)(c), room, c.awaited())
}

// An inputSource is a connection's transport as a [buffer.Source].
type inputSource connection

func (s *inputSource) Recv(p []byte) (int, error) { return s.transport.recv(p) }

// reserve is [buffer.Input.Reserve] for a stream. Messages arrive in blocks of their own.
func (c *connection) reserve(n int) (next int) {
	if c.keepsMessages() {
		return n
	}
	return c.in.Reserve(n)
}

func (c *connection) endInput(err error) {
	if err != io.EOF {
		c.more().inputErr = err
		c.markBroken(err)
	}
	c.state.set(inputEnded | peerClosed)
	c.wakeAll()
}
