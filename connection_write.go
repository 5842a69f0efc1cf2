package netpoll

import (
	"errors"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"github.com/netpoll/netpoll/internal/buffer"
)

// writable says why no write can succeed, if that is so.
func (c *connection) writable(during string) error {
	if !c.state.has(closed | broken | outputEnded) {
		return nil
	}
	return c.lockedClosedError(during)
}

func (c *connection) lockedClosedError(during string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closedError(during)
}

func (c *connection) closedError(during string) error {
	switch s := c.state.load(); {
	case s&closedLocally != 0:
		return closedBy(ErrConnClosed, during, errClosedLocally)
	case s&closed != 0:
		return closedBy(ErrConnClosed, during, *c.cause)
	case s&broken == 0:
		return closedBy(ErrConnClosed, during, syscall.EPIPE)
	}
	return closedBy(ErrConnClosed, during, c.more().outputErr)
}

// Malloc adds n pending bytes and returns them, zeroed, to be filled before Flush. See [Writer].
func (c *connection) Malloc(n int) (buf []byte, err error) {
	if err = c.writable("when malloc"); err != nil {
		return nil, err
	}
	return c.out.Malloc(n)
}

// MallocLen returns the number of pending bytes.
func (c *connection) MallocLen() (length int) { return c.out.Pending() }

// MallocAck keeps the first n pending bytes and drops the rest.
func (c *connection) MallocAck(n int) (err error) {
	if err = c.writable("when malloc ack"); err != nil {
		return err
	}
	return c.out.Keep(n)
}

// WriteBinary adds b to the pending bytes. Above [BinaryInplaceThreshold] it
// aliases b, which must then stay unchanged until Flush returns.
func (c *connection) WriteBinary(b []byte) (n int, err error) {
	if err = c.writable("when write binary"); err != nil {
		return 0, err
	}
	c.out.Write(b)
	return len(b), nil
}

// WriteString is Write for a string, since io.WriteString and others call it on
// any net.Conn that has it, and never flush. If bytes are pending it joins them
// instead, as it always does through [Connection.Writer].
func (c *connection) WriteString(s string) (n int, err error) {
	expiry, err := c.takeWriteTurn()
	if err != nil {
		return 0, err
	}
	defer c.endTurn(&c.writeTurn)
	if c.out.Pending() > 0 {
		return c.WriteBinary(buffer.ReadOnlyBytes(s))
	}
	return c.writeInTurn(buffer.ReadOnlyBytes(s), expiry)
}

// WriteByte is WriteString for one byte.
func (c *connection) WriteByte(b byte) (err error) {
	_, err = c.WriteString(string([]byte{b}))
	return err
}

// A gatherer is a connection as a [Writer]: nothing is sent before Flush.
// It is the same memory under another type, so that calls pass through no wrapper.
type gatherer struct{ connection }

func (c *connection) gatherer() *gatherer { return (*gatherer)(unsafe.Pointer(c)) }

func (g *gatherer) WriteString(s string) (n int, err error) {
	return g.WriteBinary(buffer.ReadOnlyBytes(s))
}

func (g *gatherer) WriteByte(b byte) (err error) {
	if err = g.writable("when write byte"); err == nil {
		g.out.Extend(1)[0] = b
	}
	return err
}

// WriteDirect inserts p, aliased, before the last remainCap pending bytes.
func (c *connection) WriteDirect(p []byte, remainCap int) (err error) {
	if err = c.writable("when write direct"); err != nil {
		return err
	}
	return c.out.Insert(p, remainCap)
}

// Append moves the bytes of w, a *LinkBuffer, to the end of the output, uncopied.
func (c *connection) Append(w Writer) (err error) {
	if err = c.writable("when append"); err != nil {
		return err
	}
	buf, err := asLinkBuffer(w)
	if err == nil {
		buf.appendTo(&c.out)
	}
	return err
}

// Flush returns once the kernel has every byte written so far. After a timeout
// the rest stay queued, in the connection's own memory, for the next Flush or Write.
func (c *connection) Flush() (err error) {
	if !c.writeTurn.tryTake() {
		if err = c.writable("when flush"); err != nil {
			return err
		}
		return Exception(ErrConcurrentAccess, "when flush")
	}
	if err = c.writable("when flush"); err == nil { // within the turn, so that teardown cannot miss this Flush
		// With another request buffered, another reply is likely to follow at once.
		more := c.state.load()&(running|connecting|holdsBack) == running|holdsBack && c.Len() > 0 && !c.out.Appended()
		if _, err = c.transmit(more, writeWait{isFlush: true}); err != nil {
			c.keepUnsent()
		}
	}
	c.endTurn(&c.writeTurn)
	return err
}

// Write sends the pending bytes and then p. It returns how much of p the kernel
// took, and keeps none of the rest. Concurrent writes never interleave, and the
// wait for a turn counts towards the timeout. As Write sends pending bytes, it must
// not run while another goroutine uses the [Writer].
func (c *connection) Write(p []byte) (int, error) {
	expiry, err := c.takeWriteTurn()
	if err != nil {
		return 0, err
	}
	defer c.endTurn(&c.writeTurn)
	return c.writeInTurn(p, expiry)
}

// writeInTurn is Write for the holder of the turn. An expiry of zero has yet to be set.
func (c *connection) writeInTurn(p []byte, expiry instant) (int, error) {
	if err := c.readyToWrite(); err != nil {
		return 0, err
	}
	before := c.out.Last()
	if len(p) > 0 {
		c.out.Alias(p)
	}
	left, err := c.transmit(false, writeWait{expiry: expiry})
	if err == nil {
		return len(p), nil
	}
	if len(p) > 0 && left > 0 {
		if left <= len(p) { // all that came before has gone
			before = nil
		}
		c.out.AbandonAfter(before)
	}
	c.keepUnsent()
	return max(len(p)-left, 0), err
}

// readyToWrite is writable with the rules of a net.Conn.
func (c *connection) readyToWrite() error {
	if err := c.writable("when write"); err != nil {
		return err
	}
	if x := c.extras.Load(); x != nil && instant(x.writeDeadline.Load()).passed() {
		return c.timedOut(ErrWriteTimeout)
	}
	return nil
}

// CloseWrite sends the pending bytes and then ends the output, so that the peer
// reads io.EOF. The connection can still be read, and must still be closed.
func (c *connection) CloseWrite() error {
	expiry, err := c.takeWriteTurn()
	if err != nil {
		return err
	}
	defer c.endTurn(&c.writeTurn)
	if c.state.has(closed | broken) {
		return c.lockedClosedError("when close write")
	}
	if _, err := c.transmit(false, writeWait{expiry: expiry}); err != nil {
		c.keepUnsent()
		return err
	}
	if err := c.transport.closeWrite(); err != nil {
		return closedBy(ErrConnClosed, "when close write", err)
	}
	c.mu.Lock()
	c.state.set(outputEnded)
	c.mu.Unlock()
	_, err = c.transmit(false, writeWait{expiry: expiry}) // a transport may have queued something to mark the end
	return err
}

// CloseWrite ends c's output after the pending bytes, so that the peer reads
// io.EOF. It gives [ErrUnsupported] if c is not this package's.
func CloseWrite(c Connection) error {
	if core := coreOf(c); core != nil {
		return core.CloseWrite()
	}
	return Exception(ErrUnsupported, "CloseWrite on this connection")
}

// transmit sends all the output. If it fails, it returns how many bytes are left.
func (c *connection) transmit(more bool, w writeWait) (left int, err error) {
	if c.out.Kept() {
		c.more().unsent = false // unless this fails too
	}
	c.out.Commit()
	if c.out.Empty() {
		c.push()
	} else if !more {
		c.forgetHeld()
	}
	for err == nil {
		var n int
		head, offset := c.out.Front()
		n, err = c.transport.send(head, offset, more)
		if n > 0 {
			c.out.Discard(n)
			if c.countSent(n); more {
				c.noteHeld()
			}
		}
		if err != nil {
			err = w.retry(c, err)
		} else if c.out.Empty() {
			break
		}
	}
	w.end(c)
	if err != nil {
		left = c.out.Unsent()
	}
	return left, err
}

func (c *connection) countSent(n int) {
	c.reactor.bytesOut.Add(int64(n))
	c.touch()
}

// keepUnsent follows a failed write, and drops the output if no retry can work.
func (c *connection) keepUnsent() {
	if !c.out.Empty() {
		c.more().unsent = true
	}
	if c.state.has(closed | broken) {
		c.out.AbandonAfter(nil)
	}
	c.out.KeepCopy()
}

// stuckAfter tells a Flush that the peer holds up from one that is merely in progress.
const stuckAfter = 10 * time.Millisecond

// A writeWait is the waiting that one write has to do.
type writeWait struct {
	isFlush       bool
	since, expiry instant
}

// retry takes a transport's error, and returns nil once it is worth sending again.
func (w *writeWait) retry(c *connection, err error) error {
	x := c.more()
	c.mu.Lock()
	defer c.unlock()
	if !mustWait(err) {
		c.markBroken(err)
		return c.closedError("when flush")
	}
	if w.since == 0 {
		if w.since = now(); w.expiry == 0 {
			w.expiry = expiry(&c.writeTimeout)
		}
		c.state.set(writing)
	}
	if err == errNoBuffers {
		c.backOff()
	}
	for ; ; c.wait(&x.writable) {
		s, limit := c.state.load(), limitOf(&x.writeDeadline, w.expiry)
		if w.isFlush && s&(dialled|flushStuck) == dialled && c.due(w.since.add(stuckAfter)) {
			c.state.set(flushStuck)
		}
		switch {
		case c.state.has(closed | broken):
			return c.closedError("when flush")
		case c.due(limit):
			c.state.clear(writing)
			c.state.set(awaitingRoom) // for what the transport has taken and not passed on
			return c.timedOut(ErrWriteTimeout)
		case s&becameRoom != 0:
			c.state.clear(becameRoom)
			return nil
		case !x.backingOff:
			c.state.set(awaitingRoom)
		}
	}
}

// backOff follows errNoBuffers. It leaves it to the timer to watch for room again.
func (c *connection) backOff() {
	c.more().backingOff = true
	c.state.clear(awaitingRoom | becameRoom)
	c.wakeAt(now().add(time.Millisecond))
}

func (w *writeWait) end(c *connection) {
	if w.since != 0 {
		c.mu.Lock()
		c.state.clear(writing | flushStuck)
		c.unlock()
	}
}

// roomToSend takes the news that the transport is writable.
func (c *connection) roomToSend() {
	if !c.state.has(writing | closed) {
		// A transport may have output of its own, or left by a write that timed out.
		switch _, err := c.transport.send(nil, 0, false); err {
		case errWouldBlock:
			return
		case errNoBuffers:
			c.backOff()
			return
		}
	}
	c.state.clear(awaitingRoom)
	c.state.set(becameRoom)
	if x := c.extras.Load(); x != nil {
		x.writable.Broadcast()
	}
}

func (c *connection) markBroken(err error) {
	if c.state.has(broken) {
		return
	}
	x := c.more()
	x.outputErr = err
	if x.inputErr == nil && !c.state.has(inputEnded) && abortsInput(err) {
		x.inputErr = err // the kernel reports it once, and reads will see a clean end
	}
	c.state.set(broken)
	x.writable.Broadcast()
}

// abortsInput reports whether a socket's error means that the input may be incomplete.
func abortsInput(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno) && slices.Contains([]syscall.Errno{
		syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH,
	}, errno)
}
