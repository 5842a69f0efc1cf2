package netpoll

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/worker"
)

// This file is the whole of a connection's life:
//
//	preparing ─▶ open ─▶ closed ─▶ tornDown ─▶ (lingering) ─▶ released
//
// Whoever changes anything does so under mu, and then calls advance, which
// alone decides what follows. The state is atomic only so that it can be read
// without the lock.
//
// Invariants:
//  1. Only the holder of preparing, running or notifying calls the matching
//     callbacks. advance grants none of them once closed is set.
//  2. Teardown is granted once, when closed is set and those three are clear.
//  3. Whoever clears one of them calls advance, so no input goes unnoticed.
//  4. User code never runs with mu held.
//
// Ownership:
//   - The descriptor is the transport's until released, or until Detach.
//   - The spare room in the input's last block belongs to the holder of mu. The
//     bytes published, and their blocks, belong to the one reader, who takes mu
//     only to wait or to give the last block back.
//   - Output blocks belong to the one writer, who sends them itself.
//   - Closing frees no block, as it cannot know who is using one. Release does
//     nothing from then on, and the collector takes what is left.
type flags uint32

const (
	// Who is running user code.
	preparing   flags = 1 << iota // the handshake or OnPrepare
	handshaking                   // within preparing
	running                       // OnConnect or OnRequest, queued or begun
	connecting                    // OnConnect has yet to return
	notifying                     // OnDisconnect, queued or begun
	notified                      // OnDisconnect has been granted

	// Input.
	listening  // input is wanted; not until OnPrepare returns, unless that reads
	paused     // the buffer is full
	unread     // input may be waiting that no event will announce
	bypassed   // WriteTo is reading the socket itself
	peerClosed // the peer has closed or reset its side
	inputEnded // and everything that it sent has been read

	// Output.
	writing      // a write has had to wait, and has not returned
	flushStuck   // and it is a Flush on a dialled connection, which has waited for a while
	awaitingRoom // the poller is to report when the transport is writable
	becameRoom   // and it has
	broken       // a write has failed, or the peer has reset: none can succeed
	outputEnded  // CloseWrite has been called

	// Ending.
	draining      // the server is shutting down
	closed        // no callback begins, and no write succeeds
	closedLocally // and Read fails even if input is left
	tornDown      // the close callbacks have been granted
	lingering     // the descriptor stays open until the output is delivered

	// What kind of connection it is.
	dialled
	holdsBack // the kernel can gather pipelined replies into one packet
	packets   // a read takes one whole message, and drops what does not fit
	secured   // the transport is TLS
	unpolled  // the transport is a stream, which learns of the peer's end only by reading
)

type state struct{ bits atomic.Uint32 }

func (s *state) load() flags          { return flags(s.bits.Load()) }
func (s *state) has(anyOf flags) bool { return s.load()&anyOf != 0 }
func (s *state) set(f flags)          { s.bits.Store(uint32(s.load() | f)) }
func (s *state) clear(f flags)        { s.bits.Store(uint32(s.load() &^ f)) }

// work is what advance has granted, to be started once mu is released.
type work uint8

const (
	serveWork work = 1 << iota
	notifyWork
	receiveWork
	teardownWork
)

// advance makes every transition that is due.
func (c *connection) advance() (todo work) {
	if c.state.has(paused) {
		c.advancePaused()
	}
	if !c.state.has(closed) {
		todo = c.advanceOpen()
	}
	if c.state.has(lingering) {
		c.linger()
	}
	if err := c.transport.watch(c, c.interest()); err != nil {
		c.fail(err)
	}

	s := c.state.load()
	if s&(unread|paused) == unread {
		c.state.clear(unread)
		todo |= receiveWork
	}
	if s&(closed|preparing|running|notifying|tornDown) == closed {
		c.state.set(tornDown)
		todo |= teardownWork
	}
	return todo
}

func (c *connection) advancePaused() {
	// With OnConnect over and no handler, perhaps nobody will ever read again. Yet
	// teardown waits for the input's end, so a reset has to be found another way.
	s, opts := c.state.load(), c.opts.Load()
	unattended := opts.onConnect != nil && opts.onRequest == nil && s&(preparing|running|closed|inputEnded) == 0
	if unattended && s&(peerClosed|unpolled) != 0 && !c.checkForReset() {
		c.wakeAt(now().add(time.Second))
	}
	if c.room() > 0 {
		c.state.clear(paused)
		c.receive()
	}
	if unattended && c.state.load()&(paused|broken|peerClosed) == paused|broken|peerClosed {
		// If the reset followed a FIN, the input is whole, and is kept for a reader that goes on.
		if x := c.more(); x.inputErr != nil || !c.progressing(c.in.ReadPos(), limits.Stall()) {
			c.endInput(x.outputErr)
		}
	}
}

func (c *connection) advanceOpen() (todo work) {
	s, opts := c.state.load(), c.opts.Load()
	if s&preparing != 0 {
		if s&(handshaking|draining) == handshaking|draining && c.due(c.graceEnd()) {
			c.markClosed(&ErrShutdown)
		}
		return 0
	}
	if s&(peerClosed|connecting|notified) == peerClosed && opts.onDisconnect != nil {
		c.state.set(notifying | notified)
		todo = notifyWork
	}
	switch {
	case s&running != 0:
	case s&connecting != 0 || c.hasRequest(opts):
		c.state.set(running)
		todo |= serveWork
	default:
		if cause := c.reasonToClose(opts); cause != nil {
			c.markClosed(cause)
		}
	}
	return todo
}

func (c *connection) hasRequest(opts *options) bool {
	return opts.onRequest != nil && c.in.WritePos() >= c.need && c.Len() > 0 && !c.pastDrainEnd()
}

// reasonToClose is asked when the handler is neither running nor due. If the
// reason is yet to come, it sets the timer for it.
func (c *connection) reasonToClose(opts *options) *error {
	s := c.state.load()
	x := c.extras.Load()
	if s&(notifying|writing) != 0 || (x != nil && x.holds > 0) {
		return nil
	}
	if c.need == never {
		return &x.frame.err
	}
	if size := c.need - c.in.ReadPos(); size > int64(opts.maxMessage) {
		return newCause(buffer.TooLarge(size, opts.maxMessage))
	}
	// Writes that wait for their turn are owed to a half-closed peer too.
	if s&inputEnded != 0 && (opts.onRequest != nil || opts.onConnect != nil) && !c.writeTurn.is(turnWatched) {
		if x != nil && x.inputErr != nil {
			return &x.inputErr
		}
		return &io.EOF
	}
	frameDeadline, inFrame := c.begunFrame()
	switch {
	case inFrame && c.due(frameDeadline):
		return newCause(Exception(ErrReadTimeout, "within a frame"))
	case s&draining != 0 && !inFrame && (c.in.WritePos() > 0 || c.due(c.graceEnd())):
		return &ErrShutdown
	case opts.maxIdleTime > 0 && c.due(instant(c.more().lastActive.Load()).add(opts.maxIdleTime)):
		return &ErrMaxIdleTime
	}
	return nil
}

func newCause(err error) *error { return &err }

// graceEnd is how long Shutdown waits for a new connection's first request,
// which may be on its way from a client that has no reason to retry.
func (c *connection) graceEnd() instant {
	t := now()
	if c.opts.Load().loop.outOfTime.Load() {
		return t
	}
	age := time.Duration(t.millis()-c.born) * time.Millisecond
	return t.add(time.Second + time.Millisecond - age) // both times were rounded down
}

// interest returns what the poller is to report. It never includes a condition
// that holds and that nothing will act on, as that would spin.
func (c *connection) interest() (want readiness) {
	s := c.state.load()
	if s&(closed|lingering) == closed {
		return 0
	}
	if s&(listening|paused|inputEnded) == listening {
		want |= readable
	}
	if s&(listening|peerClosed) == listening {
		want |= hungUp
	}
	if s&awaitingRoom != 0 {
		want |= writable
	}
	if s&bypassed != 0 && want != 0 { // input stays in the kernel for as long as the copy is held up
		want |= onEdge
	}
	return want
}

// handle is how readiness reaches a connection from its poller.
func (c *connection) handle(what readiness, b *batch) {
	c.mu.Lock()
	b.bytes += c.react(what)
	todo := c.advance()
	if x := c.extras.Load(); x != nil {
		b.Follow(&x.readable)
		b.Follow(&x.writable)
	}
	c.mu.Unlock()
	c.dispatch(todo, b)
}

// notice is handle for any other caller.
func (c *connection) notice(what readiness) {
	c.mu.Lock()
	c.react(what)
	c.unlock()
}

func (c *connection) react(what readiness) (received int) {
	if what&writable != 0 {
		c.roomToSend()
	}
	if what&readable != 0 {
		received = c.receive()
	}
	if what&hungUp != 0 {
		c.markPeerClosed()
	}
	return received
}

// unlock advances the connection, releases mu and starts what was granted.
func (c *connection) unlock() {
	todo := c.advance()
	c.mu.Unlock()
	c.start(todo)
}

// unlockAndTearDown is unlock for a goroutine that may run the close callbacks itself.
func (c *connection) unlockAndTearDown() {
	todo := c.advance()
	c.mu.Unlock()
	if c.start(todo &^ teardownWork); todo&teardownWork != 0 {
		c.teardown()
	}
}

func (c *connection) start(todo work) { c.dispatch(todo, nil) }

// Each kind of work is the connection under another type, which needs no allocation.
type (
	serveTask    connection
	notifyTask   connection
	receiveTask  connection
	teardownTask connection
)

func (t *serveTask) Run()    { (*connection)(t).serve() }
func (t *notifyTask) Run()   { (*connection)(t).notify() }
func (t *receiveTask) Run()  { (*connection)(t).notice(readable) }
func (t *teardownTask) Run() { (*connection)(t).teardown() }

// dispatch starts the work granted, or leaves what is for the worker pool in b if that is not nil.
func (c *connection) dispatch(todo work, b *batch) {
	if todo&receiveWork != 0 {
		c.submit((*receiveTask)(c), b)
	}
	if todo&serveWork != 0 {
		c.submitUserCode((*serveTask)(c), b)
	}
	if todo&notifyWork != 0 {
		c.submitUserCode((*notifyTask)(c), b)
	}
	if todo&teardownWork != 0 {
		if c.closeCallbacks == nil {
			c.teardown()
		} else {
			c.submitUserCode((*teardownTask)(c), b)
		}
	}
}

func (c *connection) submitUserCode(task worker.Task, b *batch) {
	c.submit(runner.Task(c.ctx, task), b)
}

func (c *connection) submit(task worker.Task, b *batch) {
	if b != nil {
		b.Tasks = append(b.Tasks, task)
	} else {
		c.reactor.workers.Submit(task)
	}
}
