package netpoll

import (
	"errors"
	"syscall"
	"time"
	"unsafe"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/hook"
	"github.com/netpoll/netpoll/internal/transport"
)

// writerFlags are the part of a connection's state that concerns its output. Its lock guards them.
type writerFlags uint8

const (
	writeWaiting writerFlags = 1 << iota // a write has had to wait, and has not returned
	flushStuck                           // that write is a Flush on a dialled connection, and has waited for a while
	awaitingRoom                         // the poller is to report when the socket is writable
	gotRoom                              // the poller has reported it, and the writer has yet to act
	backingOff                           // the kernel was short of memory, and the alarm is to retry the send
	shutting                             // CloseWrite has begun, so nothing more may be queued
	closeIfLost                          // the connection is to close if its queue cannot be sent, as a ShardQueue promises
	cutShort                             // output has been dropped, so the end must be a reset
)

func (w writerFlags) has(anyOf writerFlags) bool { return w&anyOf != 0 }

// writeError says why no write can succeed, if that is so.
func (c *connection) writeError(during string) (err error) {
	if c.state.bits.Load()&uint32(closed|broken|outputEnded) != 0 { // spelled out, so that this is inlined
		err = c.lockedClosedError(during)
	}
	return err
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
		return closedBy(ErrConnClosed, during, c.cause())
	case s&broken == 0:
		return closedBy(ErrConnClosed, during, syscall.EPIPE)
	}
	return closedBy(ErrConnClosed, during, c.ownEnding().outputErr)
}

// Malloc adds n pending bytes and returns them, zeroed, to be filled before Flush. See [Writer].
func (c *connection) Malloc(n int) (buf []byte, err error) {
	if err = c.writeError("when malloc"); err != nil {
		return nil, err
	}
	return c.out.Malloc(n)
}

// MallocLen returns the number of pending bytes.
func (c *connection) MallocLen() (length int) { return c.out.Pending() }

// MallocAck keeps the first n pending bytes and drops the rest.
func (c *connection) MallocAck(n int) (err error) {
	if err = c.writeError("when malloc ack"); err != nil {
		return err
	}
	return c.out.Keep(n)
}

// WriteBinary adds b to the pending bytes. Above [BinaryInplaceThreshold] it
// aliases b, which must then stay unchanged until Flush returns.
func (c *connection) WriteBinary(b []byte) (n int, err error) {
	if err = c.writeError("when write binary"); err != nil {
		return 0, err
	}
	c.out.Write(b)
	return len(b), nil
}

// WriteString is Write for a string, since io.WriteString and others call it on
// any net.Conn that has it, and never flush. If bytes are pending it joins them
// instead, as it always does through [Connection.Writer].
func (c *connection) WriteString(s string) (n int, err error) {
	expiry, err := c.lockWrites()
	if err != nil {
		return 0, err
	}
	defer c.unlockCall(&c.writeLock)
	if c.out.Pending() > 0 {
		return c.WriteBinary(buffer.ReadOnlyBytes(s))
	}
	return c.writeLocked(buffer.ReadOnlyBytes(s), expiry)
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
	if err = g.writeError("when write byte"); err == nil {
		g.out.Extend(1)[0] = b
	}
	return err
}

// WriteDirect inserts p, aliased, before the last remainCap pending bytes.
func (c *connection) WriteDirect(p []byte, remainCap int) (err error) {
	if err = c.writeError("when write direct"); err != nil {
		return err
	}
	return c.out.Insert(p, remainCap)
}

// Append moves the bytes of w, a *LinkBuffer, to the end of the output, uncopied.
func (c *connection) Append(w Writer) (err error) {
	if err = c.writeError("when append"); err != nil {
		return err
	}
	buf, err := asLinkBuffer(w)
	if err == nil {
		buf.appendTo(&c.out)
	}
	return err
}

// Flush returns once the kernel has every byte written or queued so far. After a timeout
// the rest stay in the connection's own memory, and go out ahead of the next output.
func (c *connection) Flush() (err error) {
	if !c.writeLock.tryTake() && !c.takeBehindQueue() {
		return c.flushRefused()
	}
	if err = c.writeError("when flush"); err == nil { // within the lock, so that teardown cannot miss this Flush
		// With another request buffered, another reply is likely to follow at once.
		cork := c.traits.has(corks) && c.state.load()&(serving|connecting) == serving && c.Len() > 0 && !c.out.Appended()
		if err = c.transmit(cork, writeWait{isFlush: true}); err != nil {
			c.keepUnsent(failedWrite)
		}
	}
	c.unlockCall(&c.writeLock)
	return err
}

func (c *connection) flushRefused() error {
	if err := c.writeError("when flush"); err != nil {
		return err
	}
	return Exception(ErrConcurrentAccess, "when flush")
}

func init() {
	hook.FlushOrQueue = func(w hook.Flusher, giveUp clock.Instant) (bool, error) {
		if g, ok := w.(*gatherer); ok {
			return g.flushOrQueue(giveUp)
		}
		return false, w.Flush()
	}
}

// errQueueTheRest ends a flushOrQueue's sending.
var errQueueTheRest = errors.New("netpoll: the rest of the output fits in the queue")

// flushOrQueue implements [hook.FlushOrQueue].
func (c *connection) flushOrQueue(giveUp clock.Instant) (queued bool, err error) {
	if !c.writeLock.tryTake() && !c.takeBehindQueue() {
		return false, c.flushRefused()
	}
	defer c.unlockCall(&c.writeLock)
	if err = c.writeError("when flush"); err != nil {
		return false, err
	}
	switch err = c.transmit(false, writeWait{isFlush: true, giveUp: giveUp}); {
	case err == errQueueTheRest:
		c.keepUnsent(queuedWrite)
		return true, nil
	case err != nil:
		c.keepUnsent(failedWrite)
	}
	return false, err
}

// Write sends the pending bytes and then p. It returns how much of p the kernel
// took, and keeps none of the rest. Concurrent writes never interleave, and the
// wait for an earlier one counts towards the timeout. As Write sends pending bytes,
// it must not run while another goroutine uses the [Writer].
func (c *connection) Write(p []byte) (int, error) {
	expiry, err := c.lockWrites()
	if err != nil {
		return 0, err
	}
	defer c.unlockCall(&c.writeLock)
	return c.writeLocked(p, expiry)
}

// writeLocked is Write for the holder of writeLock. An expiry of zero has yet to be set.
func (c *connection) writeLocked(p []byte, expiry clock.Instant) (int, error) {
	if err := c.readyToWrite(); err != nil {
		return 0, err
	}
	before := c.out.Last()
	if len(p) > 0 {
		c.out.Alias(p)
	}
	err := c.transmit(false, writeWait{expiry: expiry})
	if err == nil {
		return len(p), nil
	}
	left := c.out.Unsent()
	if len(p) > 0 && left > 0 {
		if left <= len(p) { // all that came before has gone
			before = nil
		}
		c.out.AbandonAfter(before)
	}
	if 0 < left && left < len(p) {
		c.keepUnsent(tornWrite)
	} else {
		c.keepUnsent(failedWrite)
	}
	return max(len(p)-left, 0), err
}

// readyToWrite is writeError with the rules of a net.Conn.
func (c *connection) readyToWrite() error {
	if err := c.writeError("when write"); err != nil {
		return err
	}
	if c.clock().Passed(c.deadline(writing)) {
		return c.timedOut(ErrWriteTimeout)
	}
	return nil
}

// CloseWrite sends the queued and the pending bytes and then ends the output, so that the peer
// reads io.EOF. The connection can still be read, and must still be closed.
// It leaves its groups, even if this fails.
func (c *connection) CloseWrite() error {
	expiry, err := c.lockWrites()
	if err != nil {
		return err
	}
	defer c.unlockCall(&c.writeLock)
	if c.state.has(closed | broken) {
		return c.lockedClosedError("when close write")
	}
	c.mu.Lock()
	c.writer |= shutting
	c.leaveGroups()
	c.unlock()
	defer func() {
		c.mu.Lock()
		c.writer &^= shutting
		c.unlock()
	}()
	if err := c.transmit(false, writeWait{expiry: expiry}); err != nil {
		c.keepUnsent(failedWrite)
		return err
	}
	if err := c.layer().CloseWrite(); err == errors.ErrUnsupported {
		return errNoCloseWrite
	} else if err != nil {
		return closedBy(ErrConnClosed, "when close write", err)
	}
	c.mu.Lock()
	c.endOutput()
	c.unlock()
	return c.transmit(false, writeWait{expiry: expiry}) // a layer may have queued something to mark the end
}

var errNoCloseWrite = Exception(ErrUnsupported, "CloseWrite on this connection")

// CloseWrite ends c's output after the pending bytes, so that the peer reads
// io.EOF. It gives [ErrUnsupported] if c is not this package's.
func CloseWrite(c Connection) error {
	if core := coreOf(c); core != nil {
		return core.CloseWrite()
	}
	return errNoCloseWrite
}

// transmit sends all the output. With cork set, the kernel may hold a partial
// packet back until the next plain send, an uncork, or the reactor's timer.
func (c *connection) transmit(cork bool, w writeWait) (err error) {
	if c.writeLock.is(lockQueued) {
		err = c.sendEarlier(&w)
	}
	if c.out.Commit(); c.out.Empty() {
		c.uncork()
	} else if !cork {
		c.cork.Clear()
	}
	for err == nil {
		var n int
		head, offset := c.out.Front()
		if upper := c.upper.Load(); upper == nil {
			n, err = c.socket.Send(head, offset, cork)
		} else {
			n, err = (*upper).Send(head, offset, cork)
		}
		if n > 0 {
			c.out.Discard(n)
			if c.countSent(n); cork {
				c.reactor.corked.Note(&c.cork, c.owner())
			}
		}
		if err != nil {
			err = w.retry(c, err)
		} else if c.out.Empty() {
			break
		}
	}
	w.end(c)
	return err
}

func (c *connection) uncork() {
	if c.cork.Clear() {
		c.socket.Uncork()
	}
}

func (c *connection) countSent(n int) {
	c.counters().bytesOut.Add(int64(n))
	c.touch()
}

// stuckAfter tells a Flush that the peer holds up from one that is merely in progress.
const stuckAfter = 10 * time.Millisecond

// A writeWait is the waiting that one write has to do.
type writeWait struct {
	isFlush       bool
	since, expiry clock.Instant
	giveUp        clock.Instant // on the caller's clock; set only for a write that may leave its output in the queue
}

// queuePatience is how long a write that is past the queue's limit waits for the peer
// to take anything. More output piles up meanwhile, so a small limit makes it short.
func (c *connection) queuePatience() time.Duration {
	return max(briskTime(min(c.settings.writeLimit, briskRate)), patience)
}

// retry takes a send's error, and returns nil once it is worth sending again.
func (w *writeWait) retry(c *connection, err error) error {
	c.mu.Lock()
	defer c.unlock()
	if !transport.MustWait(err) {
		c.markBroken(err)
		return c.closedError("when flush")
	}
	if err == transport.ErrNoBuffers {
		c.backOff()
	}
	var giveUp clock.Instant
	if w.giveUp != 0 {
		if c.out.Empty() || c.fits(c.out.Unsent()) {
			return errQueueTheRest
		}
		o := c.outbox // which exists, or anything would fit
		if o.stuckSince == 0 {
			o.stuckSince = c.clock().Now()
		}
		giveUp = min(c.clock().Now().Add(w.giveUp.Sub(clock.Now())), o.stuckSince.Add(c.queuePatience()))
	}
	if w.since == 0 {
		if w.since = c.clock().Now(); w.expiry == 0 {
			w.expiry = c.expiry(writing)
		}
		c.writer |= writeWaiting
	}
	waits := c.beginWait()
	defer c.endWait()
	waits.unsent = c.out.Unsent()
	defer func() { waits.unsent = 0 }()
	for ; ; c.wait(&waits.room) {
		if w.isFlush && c.traits.has(dialled) && !c.writer.has(flushStuck) && c.due(w.since.Add(stuckAfter)) {
			c.writer |= flushStuck
		}
		switch {
		case c.state.has(closed | broken):
			return c.closedError("when flush")
		case c.due(c.limit(writing, w.expiry)):
			// A layer may still hold what it has taken, and needs room to pass that on.
			c.writer = c.writer&^writeWaiting | awaitingRoom
			c.roomToSend()
			return c.timedOut(ErrWriteTimeout)
		case c.writer.has(gotRoom):
			c.writer &^= gotRoom
			return nil
		case c.due(giveUp):
			c.abort(ErrWriteBufferFull)
			return ErrWriteBufferFull
		case !c.writer.has(backingOff):
			c.writer |= awaitingRoom
		}
	}
}

func (w *writeWait) end(c *connection) {
	if w.since != 0 {
		c.endWriteWait()
	}
}

func (c *connection) endWriteWait() {
	c.mu.Lock()
	c.writer &^= writeWaiting | flushStuck
	c.unlock()
}

// backOff follows ErrNoBuffers. It leaves it to the alarm to watch for room again.
func (c *connection) backOff() {
	c.writer = c.writer&^(awaitingRoom|gotRoom) | backingOff
	c.wakeAt(c.clock().After(time.Millisecond))
}

func (c *connection) endBackOff() {
	if c.writer.has(backingOff) {
		c.writer = c.writer&^backingOff | awaitingRoom
	}
}

// roomToSend takes the news that the socket is writable.
func (c *connection) roomToSend() {
	if !c.writer.has(writeWaiting) && !c.state.has(closed) {
		// A layer may have output of its own, or left by a write that timed out.
		switch _, err := c.layer().Send(nil, 0, false); err {
		case nil:
		case transport.ErrWouldBlock:
			return
		case transport.ErrNoBuffers:
			c.backOff()
			return
		default: // the kernel reports a reset once, and this send has taken it
			c.markBroken(err)
		}
	}
	c.writer = c.writer&^awaitingRoom | gotRoom
	c.wakeWriter()
}
