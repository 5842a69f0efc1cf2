package netpoll

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/assert"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/sys"
)

// This file has every change to a connection's state word: a phase, and some flags.
//
// Whoever changes anything does so under mu, and then calls advance, which alone
// decides what follows. What it grants is started once mu is released. The word is
// atomic only so that it can be read without the lock.
//
// Invariants, of which debug builds assert the first three, and more in checkInvariants:
//  1. The phase only moves forward.
//  2. Only the holder of preparing, serving, notifying or idling calls the matching
//     callbacks. They are granted only while the connection is open.
//  3. Teardown is granted once, when it is closed and those four are clear.
//  4. Whoever clears one of them calls advance, so no input goes unnoticed.
//
// Nothing waits under mu, and no callback or Framer runs under it. Reading does
// happen there, and under TLS that runs crypto/tls, and so a Config's Rand.
//
// Ownership:
//   - The descriptor is the socket's until it is released or detached.
//   - The spare room in the input's last block belongs to the holder of mu. The
//     bytes published, and their blocks, belong to the one reader, who takes mu
//     only to wait or to give the last block back.
//   - Output blocks belong to the one writer, who sends them itself. Those in the
//     outbox belong to the holder of mu.
//   - Closing frees no block, as it cannot know who is using one. Release does
//     nothing from then on, and the collector takes what is left.

// A phase is a stage of a connection's life.
type phase uint32

const (
	phaseOpen        phase = iota
	phaseClosed            // no callback begins, and no write succeeds
	phaseTearingDown       // the close callbacks are running
	phaseLingering         // the socket stays open until the output is delivered
	phaseReleased          // closing the socket has been granted
)

// flags are the state word's bits.
type flags uint32

// closed is the bits that hold the phase, so some are set in every phase but the first.
const closed flags = 1<<3 - 1

const (
	// Who is running the user's code.
	preparing   flags = (closed + 1) << iota // the handshake or OnPrepare
	handshaking                              // a TLS handshake, which StartTLS may begin at any time
	serving                                  // OnConnect or OnRequest, queued or begun
	connecting                               // OnConnect has yet to return
	notifying                                // OnDisconnect, queued or begun
	notified                                 // OnDisconnect has been granted
	idling                                   // the callback of SetReadIdle, queued or begun

	// How input is read.
	listening       // the socket is read: from the end of OnPrepare, or earlier if a call waits for input
	paused          // the buffer is full
	mustReceive     // input may be waiting that no event will announce
	bypassed        // WriteTo or a handshake is reading the socket itself
	watchingSilence // SetReadIdle is in force
	mustTimeSilence // and the alarm may not be set for it

	// What a relay is doing.
	relaying      // the input goes to another connection, from now on
	mustPump      // the socket may have input for it
	pumping       // the pump is running, or the connection has left the relay
	relayFinished // both directions have ended, and the kernel has all the output

	// What has happened. None of these is ever undone, except by a TLS handshake.
	heard         // some input has arrived
	peerClosed    // the peer has closed or reset its side
	inputEnded    // peerClosed, and everything that the peer sent has been read
	outputEnded   // CloseWrite has been called
	broken        // a write has failed, or the peer has reset: no write can succeed
	draining      // the server is shutting down
	closedLocally // Close has been called, so Read fails even if input is left
)

const inCallback = preparing | serving | notifying | idling

type state struct{ bits atomic.Uint32 }

func (s *state) load() flags          { return flags(s.bits.Load()) }
func (s *state) has(anyOf flags) bool { return flags(s.bits.Load())&anyOf != 0 }
func (s *state) phase() phase         { return phase(s.load() & closed) }
func (s *state) set(f flags)          { s.bits.Store(uint32(s.load() | f)) }
func (s *state) clear(f flags)        { s.bits.Store(uint32(s.load() &^ f)) }

func (s *state) enter(p phase) {
	assert.That(p == s.phase()+1, "the phase moves forward, a step at a time")
	s.bits.Store(uint32(s.load()&^closed) | uint32(p))
}

// A closeReason says why a connection left phaseOpen.
type closeReason uint8

const (
	stillOpen  closeReason = iota
	byUser                 // Close or Detach
	byInputEnd             // the peer's last byte was served; ending.inputErr says if the end was clean
	byShutdown
	byIdleTime
	byError // ending.cause says which
)

// work is what advance has granted.
type work uint16

const (
	serveWork work = 1 << iota
	notifyWork
	idleWork
	receiveWork
	sendWork
	roomWork
	pumpWork
	peerWork
	leaveWork
	teardownWork
	releaseWork
	resetWork // with releaseWork: the peer is to see a reset
)

// advance makes every transition that is due.
func (c *connection) advance() (todo work) {
	if c.state.has(paused) {
		c.advancePaused()
	}
	if c.outbox != nil {
		todo = c.advanceOutbox()
	}
	if c.state.has(relaying) && c.relayEnd().publishBacklog() {
		todo |= peerWork
	}
	if !c.state.has(closed) {
		todo |= c.advanceOpen()
	}
	todo |= c.advanceLingering()
	if err := c.socket.Watch(c.owner(), c.interest()); err != nil {
		c.markFailed(err)
		c.state.set(broken)
		todo |= c.advanceLingering()
		_ = c.socket.Watch(c.owner(), 0)
	}
	if c.outbox != nil && c.state.has(closed) { // perhaps only just now
		todo |= c.advanceOutbox()
	}
	if c.state.has(relaying) {
		todo |= c.advanceRelay()
	}

	s := c.state.load()
	if s&(mustReceive|paused) == mustReceive {
		c.state.clear(mustReceive)
		todo |= receiveWork
	}
	if phase(s&closed) == phaseClosed && s&inCallback == 0 {
		c.state.enter(phaseTearingDown)
		todo |= teardownWork
	}
	if assert.Enabled {
		c.checkInvariants(todo)
	}
	return todo
}

func (c *connection) checkInvariants(granted work) {
	s, p := c.state.load(), c.state.phase()
	implies := func(a, b flags) bool { return s&a == 0 || s&b != 0 }
	assert.That(!c.mu.TryLock(), "the state changes under the lock")
	assert.That(p < phaseTearingDown || s&inCallback == 0, "no callback runs from teardown on")
	assert.That(granted&serveWork == 0 || s&preparing == 0, "the handler waits for OnPrepare")
	assert.That(granted&notifyWork == 0 || s&(preparing|connecting) == 0, "OnDisconnect waits for OnConnect")
	assert.That((p == phaseOpen) == (c.reason == stillOpen), "a closed connection has a reason")
	assert.That(implies(handshaking, bypassed), "a handshake reads the socket itself")
	assert.That(implies(connecting, serving|closed), "a pending OnConnect has been granted")
	assert.That(implies(notifying, notified) && implies(notified, peerClosed), "OnDisconnect follows the peer's close")
	assert.That(implies(inputEnded, peerClosed), "only the peer ends the input")
	assert.That(implies(closedLocally, closed), "Close closes")
	assert.That(p != phaseReleased || c.writeLock.is(lockRetired), "the socket outlasts the last write")
	assert.That((c.outbox != nil) == c.writeLock.is(lockQueued), "a write cannot overlook the queue")
	assert.That(p != phaseReleased || c.unsent() == 0, "nothing stays queued for a closed socket")
	assert.That(c.waits == nil || c.waits.users > 0, "waits are held only while someone waits")
}

func (c *connection) advancePaused() {
	// With OnConnect over and no handler, perhaps nobody will ever read again. Yet
	// teardown waits for the input's end, so a reset has to be found another way.
	s := c.state.load()
	unattended := c.callbacks().onlyOnConnect() && s&(preparing|serving|closed|inputEnded|relaying) == 0
	if unattended && (s&peerClosed != 0 || c.traits.has(unpolled)) && !c.checkForReset() {
		c.wakeAt(c.clock().After(time.Second))
	}
	if c.room() > 0 {
		c.state.clear(paused)
		c.endSilence()
		c.receive()
	}
	if unattended && c.state.load()&(paused|broken|peerClosed) == paused|broken|peerClosed {
		// If the reset followed a FIN, the input is whole, and is kept for a reader that goes on.
		if e := c.ownEnding(); e.inputErr != nil || !c.progressing(c.in.ReadPos(), limits.Stall()) {
			c.endInput(e.outputErr)
		}
	}
}

func (c *connection) advanceOpen() (todo work) {
	s, callbacks := c.state.load(), c.callbacks()
	assert.That(s&closed == 0, "callbacks are granted only while the connection is open")
	if s&(preparing|handshaking) != 0 {
		if s&(handshaking|draining) == handshaking|draining && c.due(c.graceEnd()) {
			c.markClosed(byShutdown)
		}
		if c.state.has(preparing | closed) {
			return 0
		}
	}
	if s&(peerClosed|connecting|notified) == peerClosed && callbacks.onDisconnect != nil {
		c.state.set(notifying | notified)
		todo = notifyWork
	}
	if s&(relaying|pumping|mustPump) == relaying {
		c.relayEnd().stopIfDue()
	}
	switch {
	case s&serving != 0:
	case s&(relaying|connecting) == relaying:
		c.dropRequests()
	case s&connecting != 0 || (callbacks.onRequest != nil && c.hasRequest()):
		if callbacks.framer != nil {
			c.keepRequests() // now, which spares the handler the lock
		}
		c.state.set(serving)
		todo |= serveWork
	default:
		c.closeIfDue(c.tidyRequests(), callbacks)
	}
	// This comes last, or a slow callback that is always due again would keep the connection open.
	if s&(mustTimeSilence|idling|connecting) == mustTimeSilence && !c.state.has(closed) {
		if c.state.clear(mustTimeSilence); c.silenceOver() {
			c.state.set(idling | mustTimeSilence)
			todo |= idleWork
		}
	}
	return todo
}

// closeIfDue is called when the handler is neither running nor due. If the time to
// close is yet to come, it sets the alarm for it.
func (c *connection) closeIfDue(r *requests, callbacks *callbacks) {
	s, settings := c.state.load(), c.settings
	if s&(notifying|idling|handshaking) != 0 || c.writer.has(writeWaiting) || r.holds > 0 || (c.outbox != nil && c.outbox.waking) {
		return
	}
	inFrame := r.frame.deadline != 0 && !c.pastDrainEnd()
	switch size := r.need - c.in.ReadPos(); {
	case r.need == never:
		c.markFailed(r.frame.err)
	case size > int64(settings.maxMessage):
		c.markFailed(buffer.TooLarge(size, settings.maxMessage))
	// A half-closed peer is waited for like any other, by the queue and by writes that await the lock.
	case s&inputEnded != 0 && (callbacks.onRequest != nil || callbacks.onConnect != nil) && !c.writeLock.is(lockAwaited) && !c.owesOutput():
		c.markClosed(byInputEnd)
	case inFrame && r.frame.deadline != clock.Never && c.due(r.frame.deadline):
		c.markFailed(Exception(ErrReadTimeout, "within a frame"))
	case s&draining != 0 && !inFrame && (s&heard != 0 || c.due(c.graceEnd())):
		c.markClosed(byShutdown)
	case settings.maxIdleTime > 0 && c.idleFor(settings.maxIdleTime):
		c.markClosed(byIdleTime)
	}
}

// graceEnd is how long Shutdown waits for a new connection's first request,
// which may be on its way from a client that has no reason to retry.
func (c *connection) graceEnd() clock.Instant {
	now := c.clock().Now()
	if c.settings.loop.outOfTime.Load() {
		return now
	}
	age := time.Duration(now.Millis()-c.born) * time.Millisecond
	return now.Add(time.Second + time.Millisecond - age) // both times were rounded down
}

// advanceRelay grants the pump, and in the end the leaving of the relay.
func (c *connection) advanceRelay() work {
	s, e := c.state.load(), c.relayEnd()
	if s&closed != 0 {
		// The socket may be released before the relay has ended, so the reset cannot be left to that.
		if e.stop(c.cause(), false); !e.relay.outcome.Load().clean {
			c.writer |= cutShort
		}
	}
	switch {
	case s&pumping != 0:
	case e.relay.outcome.Load() != nil:
		c.state.set(pumping)
		return leaveWork
	case s&mustPump != 0 || e.endIsDue():
		c.state.set(pumping)
		return pumpWork
	}
	return 0
}

func (c *connection) advanceLingering() work {
	if c.state.phase() != phaseLingering {
		return 0
	}
	todo := c.linger()
	if todo != 0 {
		c.dropQueue()
		c.state.enter(phaseReleased)
		c.stopAlarmIfOver()
	}
	return todo
}

// interest returns what the poller is to report. It never includes a condition
// that holds and that nothing will act on, as that would spin.
func (c *connection) interest() (want readiness) {
	s := c.state.load()
	if p := phase(s & closed); p != phaseOpen && p != phaseLingering {
		if c.writer.has(awaitingRoom) && c.owesOutput() { // the queue does not wait for callbacks to end
			return writable
		}
		return 0
	}
	if s&(listening|paused|inputEnded) == listening {
		want |= readable
	}
	if s&(listening|peerClosed) == listening {
		want |= hungUp
	}
	if c.writer.has(awaitingRoom) {
		want |= writable
	}
	if s&bypassed != 0 && want != 0 { // input stays in the kernel for as long as the copy is held up
		want |= onEdge
	}
	if s&(relaying|closed) == relaying {
		if s&(pumping|mustPump) == pumping|mustPump { // the pump is on another goroutine, and knows
			want &^= readable
		}
		if s&(peerClosed|broken) == peerClosed && want == 0 { // a reset may follow the FIN, and any other interest shows it
			want |= hungUp | onEdge
		}
	}
	if upper := c.upper.Load(); upper != nil {
		want = (*upper).Interest(want)
	}
	return want
}

// The beginning.

func (c *connection) beginPreparing() { c.state.set(preparing) }

// beginHandshake follows beginBypass. Shutdown treats the connection as a new one from here on.
func (c *connection) beginHandshake() {
	c.born = c.clock().Now().Millis()
	c.state.set(handshaking)
}

// endHandshake ends the bypass too, and forgets what has been read.
func (c *connection) endHandshake() {
	c.state.clear(handshaking | bypassed | heard)
	c.listen()
	c.receive() // no event announces what crypto/tls has read ahead
}

func (c *connection) endPreparing() {
	c.state.clear(preparing)
	if c.listen(); c.state.has(draining) {
		c.receive() // which beginDraining could not do yet
	}
	if c.callbacks().onConnect != nil {
		c.state.set(connecting)
	}
}

// Callbacks.

func (c *connection) endConnecting() { c.state.clear(connecting) }
func (c *connection) endServing()    { c.state.clear(serving | connecting) }
func (c *connection) endNotifying()  { c.state.clear(notifying) }
func (c *connection) endIdling()     { c.state.clear(idling) }

func (c *connection) watchSilence(on bool) {
	if c.state.clear(watchingSilence | mustTimeSilence); on {
		c.state.set(watchingSilence | mustTimeSilence)
	}
}

// timeSilence follows the alarm, which is all that can make the callback of SetReadIdle due.
func (c *connection) timeSilence() { c.watchSilence(c.state.has(watchingSilence)) }

// Input.

func (c *connection) listen()       { c.state.set(listening) }
func (c *connection) receiveLater() { c.state.set(mustReceive) }

// pause stops reading. No wake-up is lost: a reader that consumes later sees the
// flag and calls resume, and the next advance finds any room that was made earlier.
func (c *connection) pause() { c.state.set(paused) }

func (c *connection) markHeard() {
	if !c.state.has(heard) {
		c.state.set(heard)
	}
}

func (c *connection) beginBypass() { c.state.set(bypassed) }

func (c *connection) endBypass() {
	c.state.clear(bypassed)
	c.receiveLater()
}

func (c *connection) markPeerClosed() {
	if !c.state.has(peerClosed) {
		c.state.set(peerClosed)
		c.wakeAll()
	}
}

// endInput takes io.EOF, or the error that ended the input.
func (c *connection) endInput(err error) {
	if err != io.EOF {
		c.ownEnding().inputErr = err
		c.markBroken(err)
	}
	c.state.set(inputEnded | peerClosed)
	c.wakeAll()
}

// Relaying.

func (c *connection) beginRelaying()  { c.state.set(relaying | pumping) }
func (c *connection) finishRelaying() { c.state.set(relayFinished) }
func (c *connection) requestPump()    { c.state.set(mustPump) }
func (c *connection) endPumping()     { c.state.clear(pumping) }

func (c *connection) takePumpRequest() (requested bool) {
	if requested = c.state.has(mustPump); requested {
		c.state.clear(mustPump)
	}
	return requested
}

// Output.

func (c *connection) endOutput() { c.state.set(outputEnded) }

func (c *connection) markBroken(err error) {
	if c.state.has(broken) {
		return
	}
	e := c.ownEnding()
	e.outputErr = err
	if e.inputErr == nil && !c.state.has(inputEnded) && abortsInput(err) {
		e.inputErr = err // the kernel reports it once, and reads will see a clean end
	}
	c.state.set(broken)
	c.wakeWriter()
}

// abortsInput reports whether a socket's error means that the input may be incomplete.
func abortsInput(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno) && slices.Contains([]syscall.Errno{
		syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH,
	}, errno)
}

// checkForReset asks the socket what no read is going to tell, and reports whether it is broken.
func (c *connection) checkForReset() bool {
	var err error
	if !c.state.has(broken) {
		c.socket.WithTCP(func(fd int) { err = sys.TakeError(fd) })
	}
	if err != nil {
		c.markBroken(os.NewSyscallError("read", err))
	}
	if c.state.has(broken) {
		c.markPeerClosed()
	}
	return c.state.has(broken)
}

// The end.

func (c *connection) beginDraining() {
	c.state.set(draining)
	c.receive() // a request that has reached the kernel is served
}

// markClosed does nothing if the connection is closed already: the first reason stands.
func (c *connection) markClosed(reason closeReason) {
	if !c.state.has(closed) {
		if c.state.has(handshaking) { // the queue was to be encrypted
			c.dropQueue()
		}
		c.leaveGroups()
		c.reason = reason
		c.state.enter(phaseClosed)
		c.wakeAll()
	}
}

func (c *connection) markFailed(cause error) {
	if !c.state.has(closed) {
		c.ownEnding().cause = cause
		c.markClosed(byError)
	}
}

// abort gives up on the connection and on all its output, so that the peer sees a reset.
// That cannot wait for teardown, which a callback may hold up for ever.
func (c *connection) abort(cause error) {
	_ = c.abortAndTell(cause) // at worst, the peer learns of it at teardown
}

// abortAndTell is abort, with the result of [transport.Socket.Reset].
func (c *connection) abortAndTell(cause error) error {
	if c.state.phase() == phaseReleased {
		return net.ErrClosed
	}
	c.writer |= cutShort
	c.dropQueue()
	c.markFailed(cause)
	c.markBroken(cause)
	_ = c.socket.Watch(c.owner(), 0) // a reset may put another socket under the same number
	return c.socket.Reset()
}

func (c *connection) markClosedLocally() {
	c.markClosed(byUser)
	c.state.set(closedLocally)
	c.wakeAll() // also if it was closed already, since a Read may be queued for the lock
}

// markDetached counts the connection as broken, so that it does not linger.
func (c *connection) markDetached() {
	c.markClosedLocally()
	c.state.set(broken)
}

func (c *connection) beginLingering() {
	c.state.enter(phaseLingering)
	c.listen()
}
