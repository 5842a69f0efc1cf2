package netpoll

import (
	"io"

	"github.com/netpoll/netpoll/internal/block"
)

// This file moves input from the transport into the buffer. All of it runs with mu held.

const (
	// readSize is the block that a read borrows. A small result is copied to a
	// block that fits, so the large one stays in cache and no connection holds it.
	readSize  = 128 << 10
	smallRead = readSize / maxReserve

	// maxReserve bounds an input block's size, as a multiple of the bytes that have arrived for it.
	maxReserve = 8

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
			return readSize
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
		n = max(n, int(min(c.need-c.in.read.Load(), int64(c.opts.Load().maxMessage))))
	}
	return n
}

func (c *connection) readOnce(room int) (int, error) {
	if c.keepsMessages() {
		return c.receiveMessage()
	}
	s, buffered := c.state.load(), c.Len()
	lacking := c.awaited() - buffered
	if c.tail != nil && s&closed == 0 {
		spare := c.tail.Spare()
		if len(spare) > smallRead || (lacking > 0 && lacking <= len(spare)) {
			n, err := c.transport.recv(spare[:min(room, len(spare))])
			c.tail.Len += n
			c.in.written.Add(int64(n))
			return n, err
		}
	}

	// The block is kept if the read fills enough of it, or if it is for the rest
	// of a very large message and what has come so far justifies it.
	size, enough := readSize, smallRead
	if buffered == 0 && c.readHint > readSize {
		size, enough = int(c.readHint), int(c.readHint)/maxReserve
	} else if rest := min(lacking, buffered, maxSizeHint); rest > readSize {
		size, enough = rest, 0
	}
	b := block.Get(size)
	n, err := c.transport.recv(b.Buf[:min(room, len(b.Buf))])
	b.Len = n
	switch {
	case s&closed != 0:
		c.more().discarded += n
	case n > enough:
		c.store(b)
		return n, err
	case n > 0:
		c.readHint /= 2
		c.storeCopy(b.Bytes())
	}
	b.Release()
	return n, err
}

func (c *connection) store(b *block.Block) {
	if c.tail == nil {
		c.in.first = b
	} else {
		c.tail.Next = b
		c.tail.Seal()
	}
	c.tail = b
	c.in.written.Add(int64(b.Len))
}

func (c *connection) storeCopy(p []byte) {
	if c.tail == nil || len(p) > len(c.tail.Spare()) {
		c.store(block.Copy(p))
		return
	}
	c.tail.Len += copy(c.tail.Spare(), p)
	c.in.written.Add(int64(len(p)))
}

// expectLike notes that a message of n bytes has really arrived, so that the first
// read of the next one has room for it all. A length that the peer has only claimed is never used.
func (c *connection) expectLike(n int) {
	if n > readSize {
		c.readHint = max(c.readHint, int32(min(n, maxSizeHint)))
	}
}

// reserve has a large message of n bytes arrive in one block, which saves joining
// it afterwards. That must wait until enough of it has come to justify the block,
// so reserve returns the length at which to call it again, or n. Only the reader may call it.
func (c *connection) reserve(n int) (next int) {
	have := c.Len()
	switch {
	case n <= readSize || n > maxSizeHint || c.keepsMessages():
	case have > n-n/4: // little is to be saved, and a Peek that grows in small steps would copy at each
	case have < n/maxReserve:
		return n / maxReserve
	case c.tail.Len < have || len(c.tail.Spare()) < n-have:
		c.tail = c.in.relocate(n)
	}
	return n
}

// shrinkInput gives up the blocks that the unread bytes do not justify. Only the reader may call it.
func (c *connection) shrinkInput() {
	if c.Len() == 0 {
		c.dropInputChain()
	} else if c.in.sparse() {
		c.tail = c.in.relocate(0)
	}
}

// dropInputChain gives up the last block of an empty buffer. Only the reader may call it.
func (c *connection) dropInputChain() {
	if c.tail != nil && c.Len() == 0 {
		c.tail = nil
		c.in.dropChain()
	}
}

func (c *connection) endInput(err error) {
	if err != io.EOF {
		c.more().inputErr = err
		c.markBroken(err)
	}
	c.state.set(inputEnded | peerClosed)
	c.wakeAll()
}
