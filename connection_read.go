package netpoll

import (
	"io"
	"net"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/transport"
)

// Len returns the number of unread bytes buffered now.
func (c *connection) Len() (length int) { return c.in.Len() }

// Next consumes n bytes and lends them until Release or Slice. See [Reader].
func (c *connection) Next(n int) (p []byte, err error) {
	if c.in.InWindow(n) {
		p = c.in.Lend(n)
		c.in.Consume(n)
	} else if err = c.require(n); err == nil {
		p = c.in.Next(n)
	}
	c.madeRoom()
	return p, err
}

// Peek is Next without consuming.
func (c *connection) Peek(n int) (buf []byte, err error) {
	if c.in.InWindow(n) {
		buf = c.in.Lend(n)
	} else if err = c.require(n); err == nil {
		buf = c.in.Peek(n)
	}
	return buf, err
}

// Skip consumes n bytes.
func (c *connection) Skip(n int) (err error) {
	if err = c.require(n); err == nil {
		c.in.Skip(n, nil)
		c.tidy()
	}
	return err
}

// Until is Next up to and including delim. If it fails, it consumes and returns
// all that is buffered, along with the error.
func (c *connection) Until(delim byte) (line []byte, err error) {
	n, err := c.in.LineLength(delim, c.settings.maxMessage, c.require)
	if err != nil {
		n = c.Len()
	}
	line = c.in.Next(n)
	c.madeRoom()
	return line, err
}

// ReadString consumes n bytes and returns a copy of them.
func (c *connection) ReadString(n int) (s string, err error) {
	p, err := c.ReadBinary(n)
	return buffer.OwnedString(p), err
}

// ReadBinary consumes n bytes and returns a copy of them.
func (c *connection) ReadBinary(n int) (p []byte, err error) {
	if err = c.require(n); err == nil {
		p = c.in.Clone(n)
		c.tidy()
	}
	return p, err
}

// ReadByte consumes one byte.
func (c *connection) ReadByte() (b byte, err error) {
	if err = c.require(1); err == nil {
		b = c.in.NextByte()
		c.tidy()
	}
	return b, err
}

// Slice moves n bytes to a new read-only *LinkBuffer, and then does what Release does. See [Reader].
func (c *connection) Slice(n int) (r Reader, err error) {
	if err = c.require(n); err != nil {
		return nil, err
	}
	r = newSlice(&c.in.Reader, n)
	return r, c.Release()
}

// Release ends the loan of every slice handed out, and frees the consumed bytes.
// After Close it does nothing, since another goroutine may still hold one.
func (c *connection) Release() (err error) {
	if !c.state.has(closed) {
		c.in.EndLoans()
		c.tidy()
	}
	return nil
}

// Read waits for a byte and copies what is buffered. It gives io.EOF after the
// peer's last byte, and leaves slices from Next and Peek intact. On a packet
// socket it gives one message, and drops the part that does not fit.
func (c *connection) Read(p []byte) (int, error) {
	expiry, err := c.lockReads()
	if err != nil {
		return 0, err
	}
	defer c.unlockCall(&c.readLock)
	if len(p) > 0 && c.keepsMessages() {
		return c.readMessage(p, expiry)
	}
	if err := c.readyToRead(min(len(p), 1), expiry); err != nil {
		return 0, err
	}
	n := min(len(p), c.Len())
	c.in.Skip(n, p[:n])
	c.tidy()
	return n, nil
}

// readyToRead is require with the rules and errors of a net.Conn.
func (c *connection) readyToRead(n int, expiry clock.Instant) error {
	switch {
	case c.state.has(closedLocally):
		return c.asReadError(errClosedLocally)
	case c.clock().Passed(c.deadline(reading)):
		return c.timedOut(ErrReadTimeout)
	case c.in.Holds(n):
		return nil
	}
	return c.asReadError(c.await(n, expiry))
}

func (c *connection) asReadError(err error) error {
	e, _ := err.(*exception) //nolint:errorlint // ours, and not wrapped
	switch {
	case e == nil || e.errno == ErrReadTimeout:
		return err
	case e.errno == ErrEOF && e.cause == nil:
		return io.EOF
	}
	// net/http drops a connection quietly only for this type.
	addrs := c.knownAddresses()
	op := &net.OpError{Op: "read", Source: addrs.Local, Addr: addrs.Remote, Err: err}
	if op.Source != nil {
		op.Net = op.Source.Network()
	}
	return op
}

// require returns once n bytes are buffered.
func (c *connection) require(n int) error {
	if c.in.Holds(n) {
		return nil
	}
	return c.await(n, 0)
}

// await is require for a call that has to wait.
func (c *connection) await(n int, expiry clock.Instant) (err error) {
	if limit := c.settings.waitLimit; n > limit {
		return buffer.TooLarge(int64(n), limit)
	}
	w, expiry := c.beginReadWait(expiry)
	for err == nil && c.Len() < n {
		w.wanted = c.reserve(n)
		err = c.waitForInput(expiry)
	}
	if err == nil {
		c.in.ExpectLike(n)
	}
	c.endReadWait()
	c.mu.Unlock()
	return err
}

// beginReadWait takes mu. It starts the read timeout, unless the call has an expiry already.
func (c *connection) beginReadWait(expiry clock.Instant) (*waits, clock.Instant) {
	c.uncork() // the peer may be waiting for our replies before it sends more
	if expiry == 0 {
		expiry = c.expiry(reading)
	}
	c.mu.Lock()
	return c.beginWait(), expiry
}

func (c *connection) endReadWait() {
	c.waits.wanted = 0
	c.endWait()
}

// waitForInput waits once, or says why no input can come.
func (c *connection) waitForInput(expiry clock.Instant) error {
	switch s := c.state.load(); {
	case s&closedLocally != 0:
		return errClosedLocally
	case s&relaying != 0:
		return errRelayed
	case s&closed != 0 && c.reason != byInputEnd:
		return c.closedError("wait read")
	case s&inputEnded != 0:
		return closedBy(ErrEOF, "peer close", c.inputErr())
	case c.due(c.limit(reading, expiry)):
		return c.timedOut(ErrReadTimeout)
	case s&listening == 0:
		c.listen()
	}
	c.wait(&c.waits.input)
	return nil
}

// readBypassed waits for input and reads it from the socket, or from a layer on
// that, for a caller that has bypassed the buffer. No read timeout applies.
func (c *connection) readBypassed(from transport.Layer, p []byte) (_ int, err error) {
	c.mu.Lock()
	defer c.unlock()
	c.beginWait()
	defer c.endWait()
	for err == nil {
		if c.state.has(closed | inputEnded) {
			return 0, c.waitForInput(0)
		}
		switch n, readErr := from.Recv(p); {
		case n > 0:
			c.countReceived(n)
			return n, nil
		case readErr == transport.ErrWouldBlock:
			err = c.waitForInput(0)
		case readErr != nil:
			c.endInput(readErr)
		}
	}
	return 0, err
}

// madeRoom follows a read that consumes. It resumes a paused connection if it can.
func (c *connection) madeRoom() {
	if flags(c.state.bits.Load())&paused != 0 || c.traits&packets != 0 { // spelled out, so that this is inlined
		c.resume()
	}
}

func (c *connection) resume() {
	c.touch() // if nothing arrives during a pause, that is only because we are not reading
	// Whatever could need input sooner, such as a stuck Flush, is left to room.
	if !c.traits.has(packets|dialled) && !c.state.has(peerClosed) && c.nearWaitLimit(c.Len()) {
		return
	}
	c.mu.Lock()
	if c.keepsMessages() {
		c.messages().Trim(c.in.ReadPos())
	}
	c.unlock()
}

// tidy follows a read that lends nothing: an empty buffer keeps no block, and a
// nearly empty one no large block.
func (c *connection) tidy() {
	if c.in.Untidy() {
		c.mu.Lock()
		c.in.Shrink()
		c.mu.Unlock()
	}
	c.madeRoom()
}

// readMessage is Read for a packet socket. Like package net it drops what does not fit in p.
func (c *connection) readMessage(p []byte, expiry clock.Instant) (int, error) {
	size, err := c.awaitMessage(expiry)
	n := min(size, len(p))
	if c.traits.has(wrapped) { // for all we know, a listener's wrapper gives a stream
		size = n
	}
	c.in.Skip(size, p[:n])
	c.tidy()
	return n, err
}

// awaitMessage is readyToRead for a message, and returns how much of it is unread.
func (c *connection) awaitMessage(expiry clock.Instant) (size int, err error) {
	if err := c.readyToRead(0, 0); err != nil {
		return 0, err
	}
	w, expiry := c.beginReadWait(expiry)
	m, found := c.messages(), false
	for w.wanted = 1; err == nil; err = c.waitForInput(expiry) {
		if size, found = m.Next(c.in.ReadPos()); found {
			break
		}
	}
	emptyErr := m.emptyErr
	c.endReadWait()
	c.mu.Unlock()
	if found && size == 0 {
		return 0, emptyErr
	}
	return size, c.asReadError(err)
}

// tookEmptyMessage reports whether a handler that has consumed no bytes has made progress all the same.
func (c *connection) tookEmptyMessage() bool {
	if !c.keepsMessages() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.messages().TookEmpty()
}
