package netpoll

import (
	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
)

// On a packet socket the input is still one run of bytes, which is what Reader
// calls see. The sizes of the messages are kept beside it, for Read and WriteTo.

// A messageSource is a transport that can tell where messages end.
type messageSource interface {
	// recvMessage is recv for one whole message, and returns nil if there is none.
	// An empty message comes with the error, if any, that Read is to give for it.
	recvMessage() (*block.Block, error)
}

// A messageQueue is guarded by the connection's lock.
type messageQueue struct {
	buffer.Messages
	emptyErr error // what Read gives for an empty message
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
		q.Add(0)
		q.emptyErr, err = err, nil
		c.more().readable.Broadcast()
	default:
		q.Add(n)
		c.in.Add(b)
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
		if size, found = q.Next(c.in.ReadPos()); found {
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
	c.in.Skip(size, p[:n])
	c.tidy()
	return n, err
}

// tookEmptyMessage reports whether a handler that has consumed no bytes has made progress all the same.
func (c *connection) tookEmptyMessage() (took bool) {
	if c.keepsMessages() {
		c.mu.Lock()
		took = c.messages().TookEmpty()
		c.mu.Unlock()
	}
	return took
}

// nextRun returns what WriteTo is to pass on in one Write: the rest of a message,
// or else as much as lies in one piece. Some input must be buffered.
func (c *connection) nextRun() []byte {
	if !c.keepsMessages() {
		return c.in.Run(c.Len())
	}
	size := 0
	c.mu.Lock()
	for ok := true; ok && size == 0; {
		size, ok = c.messages().Next(c.in.ReadPos())
	}
	c.mu.Unlock()
	return c.in.Joined(size)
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
