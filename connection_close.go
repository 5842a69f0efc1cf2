package netpoll

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/hook"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
)

// Close closes the connection and wakes the calls that are waiting on it. Output
// that was flushed or queued is still delivered, and pending output is dropped. If a
// Flush was cut short, a TCP peer sees a reset in place of a clean end. If a
// callback is running, teardown follows when it returns, and Close does not wait;
// otherwise Close runs the close callbacks itself, so hold no lock that they take.
// It may be called from anywhere, any number of times, and returns nil.
func (c *connection) Close() error {
	c.uncork()
	c.mu.Lock()
	c.markClosedLocally()
	c.unlockAndTearDown()
	return nil
}

// Abort is Close that gives up on the output. It drops whatever is unsent, the kernel's
// share too, and resets a TCP peer at once: under TLS, while a callback or a write is
// stuck, and after a Close that is still delivering. Unless c had closed already, its
// [CloseCause] is [ErrAborted].
//
// Abort runs no callback and waits for none. Teardown follows as usual, and the result
// of Fd is valid until then, except on Windows.
//
// Only TCP has a reset. Abort ends any other connection too, but returns
// [ErrUnsupported], since the peer sees a clean end. It returns [ErrConnClosed] if
// it comes too late, when Close or Detach has given the descriptor up.
func Abort(c Connection) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "Abort on this connection")
	}
	return core.abortLocally()
}

func (c *connection) abortLocally() error {
	c.mu.Lock()
	defer c.unlock()
	defer c.markClosedLocally()
	if c.state.phase() == phaseReleased && c.writer.has(cutShort) { // it has ended in this way already
		return nil
	}
	switch err := c.abortAndTell(ErrAborted); {
	case err == nil:
		return nil
	case err == transport.ErrNoReset:
		return Exception(ErrUnsupported, "a reset on this kind of connection, so its peer sees a clean end")
	case errors.Is(err, net.ErrClosed):
		return closedBy(ErrConnClosed, "when abort", errClosedLocally)
	default:
		return fmt.Errorf("netpoll: the reset has to wait for teardown: %w", err)
	}
}

// Detach is Close, except that the descriptor stays open, in non-blocking mode,
// and becomes the caller's. Input that is already buffered is not put back.
// It fails with [ErrUnsupported] under TLS and on the portable backend.
func (c *connection) Detach() error {
	c.uncork()
	c.mu.Lock()
	defer c.unlockAndTearDown()
	switch {
	case c.state.has(closed):
		return c.closedError("when detach")
	case c.upper.Load() != nil:
		return Exception(ErrUnsupported, "Detach under TLS")
	}
	if c.push(); c.owesOutput() {
		return errors.New("netpoll: Detach while output is queued; Flush first")
	}
	if err := c.socket.Watch(c.owner(), 0); err != nil {
		return err
	}
	if c.socket.Detach() != nil {
		return Exception(ErrUnsupported, "Detach on the portable backend")
	}
	c.markDetached()
	return nil
}

// CloseCause returns why c was closed, nil if it is open, or [ErrUnsupported] if
// it is not this package's. It is meant for close callbacks. With errors.Is it matches
// net.ErrClosed after Close, io.EOF after the peer closed, the system's error
// after a reset, [ErrReadTimeout] for a frame that took too long, [ErrWriteTimeout]
// for a queue that made no progress, or one of
// [ErrMessageTooLarge], [ErrWriteBufferFull], [ErrBadFrame], [ErrMaxIdleTime], [ErrShutdown],
// [ErrAborted] and [ErrPanic].
func CloseCause(c Connection) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "CloseCause on this connection")
	}
	core.mu.Lock()
	defer core.mu.Unlock()
	return core.cause()
}

func (c *connection) closeWith(cause error) {
	c.mu.Lock()
	c.markFailed(cause)
	c.unlock()
}

func init() {
	hook.Abandon = func(conn net.Conn, cause error) {
		if c := coreOf(conn.(Connection)); c != nil {
			c.abandon(cause)
		}
	}
}

// abandon is closeWith for a connection whose peer will miss some output.
func (c *connection) abandon(cause error) {
	c.mu.Lock()
	c.writer |= cutShort
	c.markFailed(cause)
	c.unlock()
}

// drain starts the connection's part in Shutdown.
func (c *connection) drain() {
	c.mu.Lock()
	c.beginDraining()
	c.unlock()
}

// The rest of this file runs with mu held.

// An ending is made for a connection that meets an error, or that lingers.
type ending struct {
	cause     error // of a close byError
	inputErr  error // what ended the input, unless that was a clean close
	outputErr error // what broke the output
	discarded int   // input read after the close
	progress  progress
}

func (c *connection) ownEnding() *ending {
	r := c.ownRareState()
	if r.ending == nil {
		r.ending = new(ending)
	}
	return r.ending
}

func (c *connection) inputErr() error {
	if c.rare == nil || c.rare.ending == nil {
		return nil
	}
	return c.rare.ending.inputErr
}

func (c *connection) cause() error {
	switch c.reason {
	case byUser:
		return errClosedLocally
	case byInputEnd:
		if err := c.inputErr(); err != nil {
			return err
		}
		return io.EOF
	case byShutdown:
		return ErrShutdown
	case byIdleTime:
		return ErrMaxIdleTime
	case byError:
		return c.ownEnding().cause
	}
	return nil
}

// Lingering.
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

// admitLingerer leaves most of the process's descriptors to open connections, unless it is forced.
func admitLingerer(force bool) bool {
	if lingerers.Add(1) <= int64(min(sys.DescriptorLimit()/8, 16<<10)) || force {
		return true
	}
	lingerers.Add(-1)
	return false
}

// linger returns the work that releases the socket, or none if it is to stay open for now.
func (c *connection) linger() work {
	if !c.writeLock.is(lockRetired) {
		if !c.writeLock.retire() { // only once the last write has returned is it known whether it was cut short
			return 0
		}
		if c.push(); !c.owesOutput() {
			c.dropQueue() // what a failed Flush left
		}
		if todo := c.announceEnd(); todo != 0 {
			return todo
		}
	}
	out := c.outstanding()
	if !out.None() && c.worthWaitingFor(out) {
		return 0
	}
	lingerers.Add(-1)
	return c.releaseAfter(out)
}

// announceEnd is linger's first step.
func (c *connection) announceEnd() work {
	if c.upper.Load() != nil && !c.writer.has(cutShort) && !c.resetsOnClose() {
		c.shutAfterQueue() // TLS must send close_notify, even if there is no lingering
	}
	out := c.outstanding()
	if out.None() || c.state.has(broken) || c.resetsOnClose() || !admitLingerer(c.state.has(draining) && c.owesOutput()) {
		return c.releaseAfter(out)
	}
	if !c.writer.has(cutShort) {
		c.shutAfterQueue()
	}
	c.ownEnding().progress = progress{}
	c.receiveLater()
	return 0
}

func (c *connection) releaseAfter(out transport.Undelivered) work {
	if c.writer.has(cutShort) || out.Ours > 0 {
		return releaseWork | resetWork
	}
	return releaseWork
}

// resetsOnClose reports whether the user has set SO_LINGER to zero.
func (c *connection) resetsOnClose() bool {
	var resets bool
	c.socket.WithTCP(func(fd int) { resets = sys.ResetsOnClose(fd) })
	return resets
}

// outstanding returns the output that releasing the socket now could lose.
func (c *connection) outstanding() transport.Undelivered {
	_, err := c.layer().Send(nil, 0, false)
	if err == nil && !c.owesOutput() && (c.state.has(broken) || (c.state.has(inputEnded) && !c.writer.has(cutShort))) {
		return transport.Undelivered{} // the kernel has it all, and nothing will provoke a reset
	}
	out := c.layer().Undelivered(c.writer.has(cutShort))
	if out.Ours += c.unsent(); transport.MustWait(err) || c.owesOutput() {
		out.Unsure = true // the mark of the end, at least, has yet to be sent
	}
	if err != nil && !transport.MustWait(err) {
		c.markBroken(err)
	}
	return out
}

func (c *connection) worthWaitingFor(out transport.Undelivered) bool {
	if c.state.has(inputEnded) { // then no read would tell of a reset
		c.checkForReset()
	}
	if c.state.has(broken) {
		return false
	}
	e, left, limit := c.ownEnding(), int64(out.Ours+out.Kernels), limits.Stall()
	if left == 0 {
		return c.progressing(0, min(limit, blindTime))
	}
	if p := &e.progress; p.since != 0 && p.discarded != e.discarded {
		p.discarded, p.extension = e.discarded, min(c.clock().Now().Sub(p.since), (maxStalls-1)*limit)
	}
	return c.progressing(left, limit)
}

// A progress follows a count whose changes no event announces.
type progress struct {
	count     int64
	since     clock.Instant // when count last changed, or zero at first
	extension time.Duration // of the limit, until it changes again
	discarded int           // how much input has been seen
}

// progressing reports whether count has changed within limit, and has the alarm look again.
func (c *connection) progressing(count int64, limit time.Duration) bool {
	e, now := c.ownEnding(), c.clock().Now()
	p := &e.progress
	if p.since == 0 || count != p.count {
		*p = progress{count: count, since: now, discarded: e.discarded}
	}
	stuck := now.Sub(p.since)
	if limit += p.extension; stuck >= limit {
		return false
	}
	c.wakeAt(now.Add(min(max(stuck, 10*time.Millisecond), time.Second, limit-stuck)))
	return true
}
