package netpoll

import (
	"io"
	"net"

	"github.com/netpoll/netpoll/internal/buffer"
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
	n, err := c.in.LineLength(delim, c.opts.Load().maxMessage, c.await)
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
	expiry, err := c.takeReadTurn()
	if err != nil {
		return 0, err
	}
	defer c.endTurn(&c.more().readTurn)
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

// readyToRead is require with the rules and errors of a net.Conn. An expiry of zero has yet to be set.
func (c *connection) readyToRead(n int, expiry instant) error {
	switch {
	case c.state.has(closedLocally):
		return c.asReadError(errClosedLocally)
	case instant(c.more().readDeadline.Load()).passed():
		return c.timedOut(ErrReadTimeout)
	case c.in.Holds(n):
		return nil
	}
	return c.asReadError(c.awaitBy(n, expiry))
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
	op := &net.OpError{Op: "read", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	if op.Source != nil {
		op.Net = op.Source.Network()
	}
	return op
}

func (c *connection) require(n int) error {
	if c.in.Holds(n) {
		return nil
	}
	return c.await(n)
}

// await waits until n bytes are buffered.
func (c *connection) await(n int) error { return c.awaitBy(n, 0) }

// awaitBy is await for a call whose timeout may be running already.
func (c *connection) awaitBy(n int, expires instant) error {
	if limit := c.opts.Load().waitLimit; n > limit {
		return buffer.TooLarge(int64(n), limit)
	}
	c.push() // the peer may be waiting for our replies before it sends more
	x, expiry := c.more(), c.readExpiry(expires)
	c.mu.Lock()
	var err error
	for err == nil && c.Len() < n {
		x.wanted = c.reserve(n)
		err = c.waitForInput(expiry)
	}
	if x.wanted = 0; err == nil {
		c.in.ExpectLike(n)
	}
	c.mu.Unlock()
	return err
}

// readExpiry returns expires, or if that is zero starts the read timeout now.
func (c *connection) readExpiry(expires instant) instant {
	if expires != 0 {
		return expires
	}
	return expiry(&c.readTimeout)
}

// waitForInput waits once, or says why no input can come.
func (c *connection) waitForInput(expiry instant) error {
	s, x := c.state.load(), c.more()
	switch {
	case s&closedLocally != 0:
		return errClosedLocally
	case s&closed != 0 && c.cause != &io.EOF && c.cause != &x.inputErr:
		return c.closedError("wait read")
	case s&inputEnded != 0:
		return closedBy(ErrEOF, "peer close", x.inputErr)
	case c.due(limitOf(&x.readDeadline, expiry)):
		return c.timedOut(ErrReadTimeout)
	case s&listening == 0:
		c.state.set(listening)
	}
	c.wait(&x.readable)
	return nil
}

// madeRoom follows a read that consumes. It resumes a paused connection if it can.
func (c *connection) madeRoom() {
	if c.state.has(paused | packets) {
		c.resume()
	}
}

func (c *connection) resume() {
	c.mu.Lock()
	if c.keepsMessages() {
		c.messages().Trim(c.in.ReadPos())
	}
	if !c.state.has(paused) {
		c.mu.Unlock()
		return
	}
	c.touch() // the silence is of our making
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
