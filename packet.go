package netpoll

import (
	"math"

	"github.com/netpoll/netpoll/internal/block"
)

// On a packet socket the input is still one run of bytes, which is what Reader
// calls see. The sizes of the messages are kept beside it, for Read and WriteTo.

// A messageSource is a transport that can tell where messages end.
type messageSource interface {
	// recvMessage is recv for one whole message, and returns nil if there is none.
	// An empty message comes with the error, if any, that Read is to give for it.
	recvMessage() (*block.Block, error)
}

// A messageQueue lists the messages that have not been read to their end. It is
// guarded by the connection's lock.
type messageQueue struct {
	// sizes[head:] are the messages. A negative entry counts a run of empty ones,
	// so that the read limit, which is in bytes, bounds the list too.
	sizes     []int32
	head      int
	start     int64 // where in the stream the first of them begins
	emptyErr  error
	tookEmpty bool // since the handler was last found to have consumed nothing
}

func (q *messageQueue) add(size int) {
	switch last := len(q.sizes) - 1; {
	case size > 0:
		q.sizes = append(q.sizes, int32(size))
	case last >= q.head && q.sizes[last] < 0 && q.sizes[last] > math.MinInt32:
		q.sizes[last]--
	default:
		q.sizes = append(q.sizes, -1)
	}
}

// trim forgets the messages that lie before a position in the stream.
func (q *messageQueue) trim(position int64) {
	for ; q.head < len(q.sizes) && q.start < position; q.head++ {
		end := q.start + int64(max(q.sizes[q.head], 0))
		if end > position {
			break
		}
		q.start = end
	}
	if live := q.sizes[q.head:]; len(live) <= q.head {
		const small = 256
		if q.sizes = q.sizes[:0]; cap(q.sizes) > max(small, 4*len(live)) {
			q.sizes = nil
		}
		q.sizes, q.head = append(q.sizes, live...), 0
	}
}

// next returns how much of the message at position is unread. It removes an empty
// message, which leaves no trace in the position.
func (q *messageQueue) next(position int64) (size int, ok bool) {
	if q.trim(position); q.head == len(q.sizes) {
		return 0, false
	}
	first := &q.sizes[q.head]
	if *first > 0 {
		return int(q.start + int64(*first) - position), true
	}
	q.tookEmpty = true
	if *first++; *first == 0 {
		q.head++
	}
	return 0, true
}

// keepsMessages is false under TLS, which makes a stream of any socket.
func (c *connection) keepsMessages() bool { return c.state.load()&(packets|secured) == packets }

// messages requires the connection's lock.
func (c *connection) messages() *messageQueue {
	f := &c.more().frame
	if f.messages == nil {
		f.messages = new(messageQueue)
	}
	return f.messages
}

// receiveMessage is readOnce for a packet socket.
func (c *connection) receiveMessage() (int, error) {
	b, err := c.transport.(messageSource).recvMessage()
	if b == nil {
		return 0, err
	}
	n, q := b.Len, c.messages()
	switch {
	case c.state.has(closed):
		c.more().discarded += n
	case n == 0:
		q.add(0)
		q.emptyErr, err = err, nil
		c.more().readable.Broadcast()
	case c.tail != nil && n <= len(c.tail.Spare()):
		q.add(n)
		c.storeCopy(b.Bytes())
	default:
		q.add(n)
		c.store(b)
		return n, err
	}
	b.Release()
	return n, err
}

// awaitMessage is readyToRead for a message, and returns how much of it is unread.
func (c *connection) awaitMessage(expires instant) (size int, err error) {
	if err := c.readyToRead(0, 0); err != nil {
		return 0, err
	}
	x, expiry := c.more(), c.readExpiry(expires)
	c.mu.Lock()
	q, found := c.messages(), false
	for x.wanted = 1; err == nil; err = c.waitForInput(expiry) {
		if size, found = q.next(c.in.read.Load()); found {
			break
		}
	}
	x.wanted = 0
	emptyErr := q.emptyErr
	c.mu.Unlock()
	if found && size == 0 {
		return 0, emptyErr
	}
	return size, c.asReadError(err)
}

// readMessage is Read for a packet socket. Like package net it drops what does not fit in p.
func (c *connection) readMessage(p []byte, expiry instant) (int, error) {
	size, err := c.awaitMessage(expiry)
	n := min(size, len(p))
	// The handshake reads a stream. So may a listener's wrapper, for all we know.
	if s, ok := c.transport.(*stream); c.state.has(handshaking) || (ok && s.socket() == nil) {
		size = n
	}
	c.in.skip(size, p[:n])
	c.tidy()
	return n, err
}

// tookEmptyMessage reports whether a handler that has consumed no bytes has made progress all the same.
func (c *connection) tookEmptyMessage() (took bool) {
	if c.keepsMessages() {
		c.mu.Lock()
		q := c.messages()
		took, q.tookEmpty = q.tookEmpty, false
		c.mu.Unlock()
	}
	return took
}

// nextRun returns what WriteTo is to pass on in one Write: the rest of a message,
// or else as much as lies in one piece. Some input must be buffered.
func (c *connection) nextRun() []byte {
	if !c.keepsMessages() {
		return c.in.run(c.Len())
	}
	size := 0
	c.mu.Lock()
	for ok := true; ok && size == 0; {
		size, ok = c.messages().next(c.in.read.Load())
	}
	c.mu.Unlock()
	if size > len(c.in.window) {
		c.in.widen(size)
	}
	return c.in.run(size)
}

func (s *stream) recvMessage() (*block.Block, error) {
	s.mu.Lock()
	var b *block.Block
	if len(s.input) > 0 || (s.input != nil && s.inputErr == nil) {
		b = block.Copy(s.input)
	}
	s.input = nil
	s.mu.Unlock()
	if b != nil && b.Len == 0 {
		return b, nil
	}
	_, err := s.recv(nil)
	return b, err
}
