package netpoll

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
)

// Relay passes what arrives on each of a and b to the other, and returns at once.
// A slow side slows the other, and a half-close passes through. An idle pair holds
// no goroutine, buffer or pipe.
//
// At the end both are closed, and done, which may be nil, runs once on a worker. Its
// error is nil if both peers finished and all their bytes were passed on. Otherwise
// it is the [CloseCause] of the side that failed, timed out or was closed. The peers
// then get what had been read for them, followed over TCP by a reset. If the two
// cannot be relayed, done is told why, and each is closed unless another Relay has it.
//
// Pending output and buffered input go first, and slices on loan stay intact. So no
// other goroutine may be using either Reader or Writer, not even in a handler: one that
// leaves the call to another goroutine first calls [RemoveOnRequest] and [Hold]. From
// then on OnRequest is not called and reads fail. Other callbacks run as usual, and
// what is written or sent goes out between the relayed bytes. A wrapper's own Read
// and Write are not used: [Adopt] it first if they matter.
//
// The write timeout limits how long a peer may take nothing. [WithMaxIdleTime] on
// either side closes a pair that is silent both ways. Shutdown closes a pair once it
// has been silent for half a second, and waits for done and for both sides' output. It
// resets the pairs that are still busy when its context ends. Hold puts off the idle
// limit and Shutdown, but not the end that the peers bring about.
//
// A side that cannot half-close, such as an adopted wrapper with no CloseWrite, is
// closed instead, also after half a second of silence. Its peer then counts as
// finished, so a reply that takes longer to begin is lost.
func Relay(a, b Connection, done func(error)) {
	r := &relay{done: done}
	if err := r.join(a, b); err != nil {
		refuse(a, err)
		refuse(b, err)
		runner.Go(context.Background(), func() { r.report(err) })
		return
	}
	r.start()
}

// A relay has two ends, each of which is guarded by its connection's lock. Nobody
// holds both locks. The pump reads under one and then queues under the other, and
// what an end has to know of its peer is atomic.
//
// The first end to find that the relay is over sets the outcome, which stops the
// reading. Each end leaves once its pump has returned, and the last one closes both
// connections. So bytes that have been read are always queued before the close.
type relay struct {
	ends    [2]relayEnd
	done    func(error)
	outcome atomic.Pointer[outcome]

	finished atomic.Int32 // ends that have nothing more to read or to send
	left     atomic.Int32 // ends that have left
	users    atomic.Int32 // what Shutdown still waits for: the two sockets, and done
}

type outcome struct {
	err   error
	clean bool // nothing was under way, so the peers need not see a reset
}

var relayComplete = outcome{clean: true}

type relayEnd struct {
	relay *relay
	conn  *connection
	// active is when bytes last moved, either way. Zero stands for just now, which spares the pump the clock.
	active clock.Instant
	// backlog is positive while the kernel has yet to take some of conn's output.
	backlog atomic.Int32

	bulk      uint8 // how many more reads are worth a pipe
	failing   bool  // conn is broken, and what is left of its input is being read
	passedEnd bool  // the peer end has been told that conn's input has ended
	gotEnd    bool  // and the reverse
	unshut    bool  // conn's socket could not half-close
}

const (
	// bulkSize is the least that is cheaper to splice than to copy.
	bulkSize = 16 << 10
	// bulkReads is how many small reads in a row end a bulk transfer. A single one is
	// often just the tail of a large message, and the next would then be copied.
	bulkReads = 4
	// quietTime is the silence after which an exchange is taken to be over, when there is no other way to tell.
	quietTime = 500 * time.Millisecond
)

var errRelayed = Exception(ErrConcurrentAccess, "while the connection is relayed")

// join claims both connections. Their pumps stay with the caller until start, and for ever if it fails.
func (r *relay) join(a, b Connection) error {
	for i, conn := range [...]Connection{a, b} {
		if conn == nil {
			return errors.New("netpoll: Relay of a nil connection")
		}
		e := &r.ends[i]
		switch e.relay, e.conn = r, coreOf(conn); {
		case e.conn == nil:
			return Exception(ErrUnsupported, "Relay on this connection")
		case e.conn.keepsMessages():
			return Exception(ErrUnsupported, "Relay on a packet socket")
		}
	}
	if r.ends[0].conn == r.ends[1].conn {
		return errors.New("netpoll: Relay of a connection to itself")
	}
	r.users.Store(3)
	if err := r.ends[0].claim(); err != nil {
		return err
	}
	err := r.ends[1].claim()
	if err != nil {
		r.ends[0].conn.abandon(err)
	}
	return err
}

func (e *relayEnd) claim() error {
	c := e.conn
	c.mu.Lock()
	defer c.unlock()
	switch {
	case c.state.has(closed):
		return c.closedError("when relay")
	case c.state.has(relaying):
		return errRelayed
	case c.state.has(bypassed) || c.readLock.is(lockTaken) || (c.waits != nil && c.waits.wanted > 0):
		return Exception(ErrConcurrentAccess, "when relay")
	}
	c.ownRareState().relayEnd = e
	c.beginRelaying()
	return nil
}

// refuse closes a connection that was given to a Relay that failed.
func refuse(conn Connection, cause error) {
	if conn == nil {
		return
	}
	if c := coreOf(conn); c == nil {
		_ = conn.Close()
	} else if !c.state.has(relaying | closed) {
		c.abandon(cause)
	}
}

func (r *relay) start() {
	r.eachLoop(func(loop *eventLoop) { loop.server.Enter() })
	for i := range r.ends {
		r.ends[i].peer().conn.queuePending()
		r.ends[i].passBuffered()
	}
}

func (r *relay) eachLoop(visit func(*eventLoop)) {
	for i := range r.ends {
		if loop := r.ends[i].conn.settings.loop; loop != nil {
			visit(loop)
		}
	}
}

// queuePending moves the Writer's pending bytes to the queue. A write that is in progress sends them itself.
func (c *connection) queuePending() {
	if !c.takeBehindQueue() {
		return
	}
	defer c.unlockCall(&c.writeLock)
	var pending buffer.Queue
	c.out.Commit()
	pending.Take(&c.out, false)
	c.mu.Lock()
	if (pending.Len() > 0 || c.unsent() > 0) && c.acceptsRelayed() {
		c.outbox.queue.Append(&pending)
		c.outbox.owed = true
	}
	c.unlock()
	pending.Discard(pending.Len())
}

// passBuffered empties the input for good, so that a later Release has nothing to share with the pump.
func (e *relayEnd) passBuffered() {
	c := e.conn
	for c.Len() > 0 {
		run := c.in.Run(c.Len())
		e.peer().forward(block.Copy(run), nil)
		c.in.Consume(len(run))
	}
	c.mu.Lock()
	c.in.Shrink()
	c.in.AbandonLoans()
	c.endPumping()
	c.unlock()
}

func (e *relayEnd) peer() *relayEnd {
	if ends := &e.relay.ends; e == &ends[0] {
		return &ends[1]
	}
	return &e.relay.ends[0]
}

// relayEnd is for a connection that is relaying.
func (c *connection) relayEnd() *relayEnd { return c.rare.relayEnd }

// relayedTo reports whether c is or was relayed to one of loop's connections, whose Shutdown then waits for c.
func (c *connection) relayedTo(loop *eventLoop) bool {
	return c.state.has(relaying) && c.relayEnd().peer().conn.settings.loop == loop
}

// dispatch does the relay's part of the work granted. None of that waits or runs the
// user's code, so it needs no worker.
func (e *relayEnd) dispatch(todo work, b *batch) {
	if todo&peerWork != 0 {
		e.wakePeer()
	}
	if todo&pumpWork != 0 {
		if n := e.pump(); b != nil {
			b.bytes += n
		}
	}
	if todo&leaveWork != 0 {
		e.leave()
	}
}

// pump passes on what has arrived, and returns how much.
func (e *relayEnd) pump() (total int) {
	c, peer := e.conn, e.peer()
	c.mu.Lock()
	for reads, more := 0, false; c.takePumpRequest() || more; reads++ {
		if c.state.has(closed | inputEnded) {
			break
		}
		if e.room() == 0 {
			c.pause()
			break
		}
		if reads == readsPerEvent {
			c.receiveLater()
			break
		}
		var (
			b    *block.Block
			pipe *sys.Pipe
			n    int
		)
		if b, pipe, n, more = e.read(); n > 0 {
			total, e.active = total+n, 0
			c.mu.Unlock()
			peer.forward(b, pipe)
			c.mu.Lock()
		}
	}
	if e.endIsDue() {
		c.mu.Unlock()
		peer.forwardEnd()
		c.mu.Lock()
		e.passedEnd, e.active = true, 0
	}
	c.endPumping()
	c.unlock()
	return total
}

// forward queues the bytes of b or else of pipe, sends what it can, and takes both over.
func (e *relayEnd) forward(b *block.Block, pipe *sys.Pipe) {
	c := e.conn
	c.mu.Lock()
	defer c.unlock()
	accepted := c.acceptsRelayed()
	if accepted {
		e.active = 0
	}
	if pipe != nil {
		if accepted {
			b = c.drainPipe(pipe)
		}
		pipe.Release()
	}
	switch {
	case b == nil:
	case !accepted:
		b.Release()
	case c.owesOutput() && b.Dwarfs(b.Len):
		c.enqueue(b.Bytes(), nil)
		b.Release()
	default:
		c.enqueue(nil, b)
		c.push()
	}
}

// forwardEnd ends the output after what is queued.
func (e *relayEnd) forwardEnd() {
	c := e.conn
	c.mu.Lock()
	defer c.unlock()
	if e.gotEnd = true; c.acceptsMessages() {
		c.leaveGroups()
		c.endOutput()
		e.active = 0
		o := c.ownOutbox()
		o.owed, o.thenShut = true, true
		c.push()
	}
}

// wakePeer is peerWork: the peer end may be able to read again, or has to leave.
func (e *relayEnd) wakePeer() {
	peer := e.peer()
	peer.conn.mu.Lock()
	peer.active = 0
	peer.conn.unlock()
}

// leave is leaveWork.
func (e *relayEnd) leave() {
	r := e.relay
	if r.left.Add(1) == 1 {
		e.wakePeer()
		return
	}
	for i := range r.ends {
		r.ends[i].close(r.outcome.Load())
	}
	e.conn.reactor.workers.Submit(runner.Task(context.Background(), r))
}

func (e *relayEnd) close(o *outcome) {
	c := e.conn
	c.mu.Lock()
	defer c.unlock()
	if !o.clean {
		c.writer |= cutShort
	}
	if o.err != nil {
		c.markFailed(o.err)
	} else {
		c.markClosed(byInputEnd)
	}
}

// Run calls done.
func (r *relay) Run() {
	defer r.release()
	r.report(r.outcome.Load().err)
}

func (r *relay) report(err error) {
	defer func() {
		if value := recover(); value != nil {
			logging.Panic(value)
		}
	}()
	if r.done != nil {
		r.done(err)
	}
}

func (r *relay) release() {
	if r.users.Add(-1) == 0 {
		r.eachLoop(func(loop *eventLoop) { loop.server.Leave() })
	}
}

// The rest of this file runs with the connection's lock held.

// room is how much may be read now, which is nothing while the peer end has a backlog.
// Only a socket that has failed is emptied regardless, so that its last bytes precede the reset.
func (e *relayEnd) room() int {
	peer, allowed := e.peer(), 0
	if e.conn.state.has(broken) {
		allowed = min(peer.conn.settings.writeLimit, math.MaxInt32-1)
	}
	if int(peer.backlog.Load()) > allowed || e.relay.outcome.Load() != nil {
		return 0
	}
	return buffer.ReadSize
}

// read makes one read, into a block or a pipe. more says that no event may announce the rest.
func (e *relayEnd) read() (b *block.Block, pipe *sys.Pipe, n int, more bool) {
	c, dst := e.conn, e.peer().conn
	if e.bulk > 0 && c.kernelCanMove() && dst.kernelCanMove() {
		if pipe = c.fillPipe(dst); pipe != nil {
			e.noteRead(pipe.Len())
			return nil, pipe, pipe.Len(), c.socket.(polledSocket).edgeTriggered()
		}
		if c.state.has(inputEnded) {
			return nil, nil, 0, false
		}
	}
	b = block.Get(buffer.ReadSize)
	n, err := c.layer().Recv(b.Buf)
	if b.Len = n; n > 0 {
		e.noteRead(n)
		c.countReceived(n)
	} else {
		b.Release()
	}
	if err != nil && err != transport.ErrWouldBlock {
		c.endInput(err)
	}
	return b, nil, n, err == nil
}

func (e *relayEnd) noteRead(n int) {
	if n >= bulkSize {
		e.bulk = bulkReads
	} else if e.bulk > 0 {
		e.bulk--
	}
}

// acceptsRelayed readies the outbox for more bytes, or notes that they are lost.
func (c *connection) acceptsRelayed() bool {
	if !c.acceptsMessages() {
		if c.writer |= cutShort; !c.state.has(broken) { // a broken one has its input to pass on first
			c.markFailed(c.closedError("when relay"))
		}
		return false
	}
	c.ownOutbox()
	c.stopFollowing()
	return true
}

// drainPipe sends from the pipe if nothing has to go first, and returns a copy of what is left, or nil.
func (c *connection) drainPipe(pipe *sys.Pipe) *block.Block {
	if c.unsent() == 0 && !c.writeLock.is(lockTaken) {
		n, err := pipe.Drain(c.socket.FD(), pipe.Len())
		if n > 0 {
			if c.countSent(n); pipe.Len() > 0 {
				err = c.shortSpliceError()
			}
		}
		if err != nil && failsOutput(err) {
			c.writer |= cutShort
			c.markBroken(os.NewSyscallError("write", err))
			return nil
		}
	}
	if pipe.Len() == 0 {
		return nil
	}
	b := block.Get(pipe.Len())
	if b.Len, _ = pipe.Recv(b.Buf); pipe.Len() > 0 {
		b.Release()
		c.abort(io.ErrShortWrite)
		return nil
	}
	return b
}

// shortSpliceError says what stopped a splice to c midway, unless that was lack of room.
// Such a splice takes the socket's error and returns only a count. A reset would then
// look like a clean end of the input, so one is assumed unless a FIN has been seen.
func (c *connection) shortSpliceError() (err error) {
	c.socket.WithTCP(func(fd int) {
		if !c.state.has(peerClosed) && !sys.IsConnected(fd) {
			if err = sys.TakeError(fd); err == nil {
				err = syscall.ECONNRESET
			}
		}
	})
	return err
}

// endIsDue reports whether the input is known to be whole, and the peer end has yet to be told.
func (e *relayEnd) endIsDue() bool {
	c := e.conn
	if c.state.load()&(inputEnded|closed) != inputEnded || e.passedEnd || c.inputErr() != nil || e.relay.outcome.Load() != nil {
		return false
	}
	if c.state.has(broken) { // which is how a socket fails that was reset after its FIN
		return errors.Is(c.ownEnding().outputErr, syscall.EPIPE)
	}
	// The kernel reports a reset once. If a write has taken it and has yet to return, a read sees a clean end.
	inDoubt := false
	if c.owesOutput() || (c.writeLock.is(lockTaken) && !c.writeLock.is(lockRetired)) {
		c.socket.WithTCP(func(fd int) { inDoubt = !sys.IsConnected(fd) })
	}
	if inDoubt {
		c.wakeAt(c.clock().After(10 * time.Millisecond))
	}
	return !inDoubt
}

// publishBacklog tells the peer end how much output is waiting, and reports whether that has shrunk.
func (e *relayEnd) publishBacklog() (shrunk bool) {
	var backlog int32
	if c := e.conn; c.owesOutput() { // a layer may hold bytes that have left the queue
		backlog = int32(min(c.unsent()+1, math.MaxInt32))
	}
	if shrunk = backlog != e.backlog.Load() && backlog < e.backlog.Swap(backlog); shrunk {
		e.active = 0
	}
	return shrunk
}

// stop sets the outcome, unless there is one.
func (e *relayEnd) stop(err error, clean bool) {
	if e.relay.outcome.Load() == nil {
		e.relay.outcome.CompareAndSwap(nil, &outcome{err, clean})
	}
}

// stopIfDue is closeIfDue for an open connection whose pump is neither running nor asked for.
func (e *relayEnd) stopIfDue() {
	c, r := e.conn, e.relay
	if c.traits.has(unpolled) && c.state.has(paused|inputEnded) {
		c.pollForReset()
	}
	if !c.state.has(relayFinished) && e.passedEnd && e.gotEnd && e.sentAll() {
		if c.finishRelaying(); r.finished.Add(1) == 2 {
			r.outcome.CompareAndSwap(nil, &relayComplete)
		}
	}
	s, settings := c.state.load(), c.settings
	flowing := e.backlog.Load() == 0 && e.peer().backlog.Load() == 0
	switch {
	case s&(broken|relayFinished) == broken:
		if !e.failing {
			e.failing, e.active = true, 0
		}
		// The input ends soon, unless the socket has failed in one direction only.
		if (s&inputEnded != 0 && !e.endIsDue()) || e.silentFor(quietTime) {
			e.stop(c.ownEnding().outputErr, false)
		}
	case c.peekRequests().holds > 0: // which puts off only the limits below
	case s&draining != 0 && flowing && e.silentFor(quietTime):
		e.stop(ErrShutdown, true)
	case s&draining != 0 && settings.loop.outOfTime.Load():
		e.stop(ErrShutdown, false)
	case settings.maxIdleTime > 0 && e.silentFor(settings.maxIdleTime):
		e.stop(ErrMaxIdleTime, flowing)
	case e.unshut && s&inputEnded == 0 && flowing && e.silentFor(quietTime):
		c.endInput(io.EOF)
	case settings.loop != nil && e.active == 0: // Shutdown will ask how long it has been silent
		e.active = c.clock().Now()
	}
}

// silentFor is due for the time when nothing will have moved for d.
func (e *relayEnd) silentFor(d time.Duration) bool {
	now := e.conn.clock().Now()
	if e.active == 0 {
		e.active = now
	}
	return e.conn.dueAt(e.active.Add(d), now)
}

// pollForReset is for a Stream that is not being read, and so gives no event.
func (c *connection) pollForReset() {
	if c.state.has(inputEnded) { // under TLS the Stream reads on beyond that, and may have met the reset
		if _, err := c.socket.Recv(nil); abortsInput(err) {
			c.markBroken(err)
		}
	}
	if !c.checkForReset() {
		c.socket.WithTCP(func(int) { c.wakeAt(c.clock().After(time.Second)) })
	}
}

// sentAll reports whether the kernel has taken all the output. A peer that has
// closed may refuse the mark of the end, which loses nothing.
func (e *relayEnd) sentAll() bool {
	c := e.conn
	if c.state.has(broken) {
		return !c.writer.has(cutShort) && c.layer().Undelivered(false).Ours == 0
	}
	return !c.owesOutput()
}
