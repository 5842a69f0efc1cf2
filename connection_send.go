package netpoll

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/sched"
	"github.com/netpoll/netpoll/internal/transport"
)

// This file has the output queue: what no goroutine is waiting to see sent.
//
// The queue is sent under the connection's lock, by whoever finds that the socket
// has room. Flush and Write send outside that lock, so they take turns with it: the
// holder of writeLock first sends what was queued before it came, and nobody else
// sends until it has finished.

// Send queues a copy of p, and never waits. It is safe from any goroutine, also
// while another is using the [Writer], whose pending bytes it leaves alone.
//
// Messages stay whole. Those of one goroutine reach the peer in the order of its
// calls, whether to Send, [Group.Send], Write or Flush. A lone message is sent at
// once, and messages that come together share a system call.
//
// What Send has taken is delivered even if c is then closed, and if that proves
// impossible a TCP peer sees a reset. The write timeout, if set, resets a
// connection whose queue makes no progress for so long.
//
// Send takes nothing and gives [ErrWriteBufferFull] if p would bring the queue past
// [WithWriteBufferLimit], unless the queue is empty. See [AfterRoom].
func Send(c Connection, p []byte) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "Send on this connection")
	}
	return core.send(p)
}

// Unsent returns how many bytes wait in c's queue for the kernel to take them.
// A packet counts as at least 256. It is zero for a Connection that is not this package's.
func Unsent(c Connection) int {
	core := coreOf(c)
	if core == nil {
		return 0
	}
	core.mu.Lock()
	defer core.mu.Unlock()
	return core.unsent()
}

// AfterRoom runs f once, on a worker, when c's queue is at most half full and has
// room for a message of n bytes, or when no [Send] can succeed any more. No
// goroutine waits meanwhile. While f runs, c is held as by [Hold].
// A producer calls it after [ErrWriteBufferFull].
func AfterRoom(c Connection, n int, f func()) error {
	core := coreOf(c)
	switch {
	case core == nil:
		return Exception(ErrUnsupported, "AfterRoom on this connection")
	case f == nil:
		return errors.New("netpoll: AfterRoom needs a function")
	}
	core.mu.Lock()
	core.resumeLeftover()
	o := core.ownOutbox()
	o.producers = &producer{c: core, size: n, resume: f, next: o.producers}
	core.unlock()
	return nil
}

// An outbox exists only while a connection has queued output, or someone awaits room
// for more. The connection's lock guards it.
type outbox struct {
	queue buffer.Queue

	// While the last thing queued is a group's message, the rest of that group's log
	// counts as queued too, so that a further message costs this connection nothing.
	following *member
	cursor    buffer.Cursor

	fence      *block.Block  // the last that the holder of writeLock must send before its own bytes
	stuckSince clock.Instant // when the socket last refused bytes after taking some, or zero
	headway    headway       // zero until the socket first refuses bytes
	producers  *producer
	packets    int32 // how many messages are queued, on a packet socket

	// owed says that some of the output was accepted, and has yet to reach the kernel.
	// Otherwise the queue holds only what a failed Flush left, which awaits the next write.
	owed     bool
	thenShut bool // the output is to end after the queue
	waking   bool // roomWork has been granted, and has yet to run
	listed   bool // sendWork has been granted, and has yet to run

	conn *connection
	next *outbox // on the reactor's sender, whose lock guards it
}

var outboxPool = sync.Pool{New: func() any { return new(outbox) }}

const (
	// sendBudget is how much of one queue is sent before others get a turn.
	sendBudget = 256 << 10
	// gatherSize is as much as is worth gathering for one system call.
	gatherSize = 64 << 10
	// togetherTime is about what a system call takes. A message that follows another
	// sooner is part of a burst.
	togetherTime = 5 * time.Microsecond
	// leastPacket is what a queued packet counts as at least, since each takes a block.
	leastPacket = 256
)

// lastSends has the time of the last Send on each P, where one variable would be fought over.
var lastSends = sync.Pool{New: func() any { return new(clock.Instant) }}

func (c *connection) send(p []byte) error {
	var own *block.Block
	if len(p) > buffer.MaxCopy { // a long copy, which may meet page faults, is not for the lock
		own = block.Copy(p)
	}
	c.mu.Lock()
	defer c.unlock()
	if err := c.admit(len(p)); err != nil || len(p) == 0 {
		if own != nil {
			own.Release()
		}
		return err
	}
	o := c.ownOutbox()
	c.stopFollowing()
	c.enqueue(p, own)
	if o.queue.Len() >= gatherSize {
		c.push()
	} else if !o.listed {
		last := lastSends.Get().(*clock.Instant)
		now := clock.Now()
		if gap := now.Sub(*last); gap > togetherTime || gap < 0 {
			c.push()
			now = clock.Now()
		}
		*last = now
		lastSends.Put(last)
	}
	if c.state.has(broken) {
		return c.closedError("when send")
	}
	return nil
}

// The rest of this file runs with mu held, except where a comment says otherwise.

func (c *connection) acceptsMessages() bool {
	return !c.state.has(closed|broken|outputEnded) && !c.writer.has(shutting)
}

// admit says why a message of n bytes cannot be queued, if that is so.
func (c *connection) admit(n int) error {
	if n > 0 && !c.fits(n) {
		c.resumeLeftover()
		c.push() // a producer that is merely ahead of the reactor must not be refused
	}
	switch {
	case !c.acceptsMessages():
		return c.closedError("when send")
	case n > 0 && !c.fits(n):
		return ErrWriteBufferFull
	}
	return nil
}

// resumeLeftover starts sending what a failed Flush has left, as it is now in another message's way.
func (c *connection) resumeLeftover() {
	if c.unsent() > 0 && c.acceptsMessages() {
		c.outbox.owed = true
	}
}

func (c *connection) fits(n int) bool {
	unsent := c.unsent()
	return unsent == 0 || n <= c.settings.writeLimit-unsent
}

func (c *connection) unsent() int {
	switch o := c.outbox; {
	case o == nil:
		return 0
	case o.following == nil:
		return max(o.queue.Len(), int(o.packets)*leastPacket)
	default:
		return o.queue.Len() + int(o.following.group.log.End()-o.cursor.Position())
	}
}

// owesOutput reports whether any accepted output has yet to reach the kernel.
func (c *connection) owesOutput() bool { return c.outbox != nil && c.outbox.owed }

func (c *connection) ownOutbox() *outbox {
	if c.outbox == nil {
		c.outbox = outboxPool.Get().(*outbox)
		c.outbox.conn = c
		c.writeLock.mark(lockQueued)
	}
	return c.outbox
}

// enqueue adds the message p to the outbox. own is a copy of it, or nil.
func (c *connection) enqueue(p []byte, own *block.Block) {
	o := c.outbox
	if c.keepsMessages() { // each block is a packet
		if o.packets++; own == nil {
			own = block.Copy(p)
		}
	}
	if o.owed = true; own != nil {
		o.queue.Add(own)
	} else {
		o.queue.Write(p)
	}
}

// mayPush reports whether there is output to send, and no write or handshake has the socket.
func (c *connection) mayPush() bool {
	return c.owesOutput() && (!c.writeLock.is(lockTaken) || c.writeLock.is(lockRetired)) && !c.state.has(handshaking|broken)
}

func (c *connection) socketFull() bool { return c.writer.has(awaitingRoom | backingOff) }

// push sends some of the queue, unless that is known to be in vain, and returns how much.
func (c *connection) push() (sent int) {
	if !c.mayPush() || c.socketFull() {
		return 0
	}
	o := c.outbox
	if o.following != nil {
		o.cursor.Feed(&o.queue, o.following.group.log.End(), sendBudget)
	}
	var err error
	for first := true; err == nil && (first || (o.queue.Len() > 0 && sent < sendBudget)); first = false {
		var n int
		n, err = c.sendFront() // even with nothing queued, since a layer may still hold bytes
		sent += n
	}
	empty := o.queue.Len() == 0
	o.queue.Trim()
	switch {
	case err == transport.ErrWouldBlock:
		c.writer |= awaitingRoom
	case err == transport.ErrNoBuffers:
		c.backOff()
	case err != nil:
		c.markBroken(err)
	case empty && o.thenShut:
		o.thenShut = false
		if c.layer().CloseWrite() != nil && c.state.has(relaying) { // if the socket has failed, the next send says so
			c.relayEnd().unshut = true
		}
		c.push() // whatever a layer marks the end with
	case empty && c.caughtUp():
		o.owed = false
	}
	if o.headway == 0 && c.socketFull() {
		o.headway = headway(c.clock().Now())
	}
	return sent
}

// sendFront makes one send from the queue, which goes no further than the fence.
func (c *connection) sendFront() (int, error) {
	o := c.outbox
	head, offset := o.queue.Front()
	last := o.fence
	if c.keepsMessages() {
		last = head
	}
	var rest *block.Block
	if last != nil {
		rest, last.Next = last.Next, nil
	}
	c.cork.Clear()
	n, err := c.layer().Send(head, offset, false)
	if last != nil {
		last.Next = rest
	}
	if n > 0 {
		o.queue.Discard(n)
		o.stuckSince, o.packets = 0, max(o.packets-1, 0)
		if o.headway != 0 {
			o.headway.advance(briskTime(n), c.clock().Now())
		}
		c.countSent(n)
		if head, _ = o.queue.Front(); last == o.fence && head == rest {
			o.fence = nil
		}
	}
	return n, err
}

// sendEarlier sends what was queued before the holder of writeLock came. It takes mu itself.
func (c *connection) sendEarlier(w *writeWait) (err error) {
	c.mu.Lock()
	if c.outbox != nil && !c.state.has(handshaking) {
		c.stopFollowing()
		c.outbox.fence = c.outbox.queue.Last()
	}
	for err == nil && c.outbox != nil && c.outbox.fence != nil && !c.state.has(closed|broken) {
		_, err = c.sendFront()
		c.unlock()
		if err != nil {
			err = w.retry(c, err)
		}
		c.mu.Lock()
	}
	if err == nil && c.state.has(closed|broken) {
		err = c.closedError("when flush")
	} else if err == nil && c.outbox != nil {
		c.outbox.stuckSince = 0 // from here on the writer's own timeout applies
	}
	c.unlock()
	return err
}

// A writeEnd says how a write that stopped early has left things.
type writeEnd uint8

const (
	failedWrite writeEnd = iota
	tornWrite            // a failed Write, of whose own bytes some were sent and the rest dropped
	queuedWrite          // it counts as done, and the rest is owed
)

// keepUnsent moves what is left of a write that stopped early to the queue. It takes mu itself.
func (c *connection) keepUnsent(end writeEnd) {
	var left buffer.Queue
	unsent := !c.out.Empty()
	if c.state.has(closed | broken) {
		c.out.AbandonAfter(nil)
	}
	left.Take(&c.out, c.keepsMessages()) // before the lock, as it may copy much
	c.mu.Lock()
	defer c.unlock()
	o := c.ownOutbox()
	// Once the write is past the fence, all that is queued came after it.
	hadItsTurn := o.fence == nil
	o.fence = nil
	if c.state.has(closed | broken) {
		if hadItsTurn && (unsent || end == tornWrite) { // nothing may follow half a message
			c.dropQueue()
		}
		if unsent {
			c.writer |= cutShort
		}
		if end == queuedWrite && !c.state.has(closed) { // its caller will hear of no error
			c.markFailed(c.ownEnding().outputErr)
		}
		left.Discard(left.Len())
		return
	}
	if hadItsTurn {
		left.Append(&o.queue)
		o.queue = left
	} else {
		c.stopFollowing()
		o.queue.Append(&left)
		o.queue.Trim()
	}
	if end == queuedWrite {
		o.owed = true
		c.writer |= closeIfLost
	}
}

// dropQueue frees the output that can no longer be sent, so the end must be a reset.
func (c *connection) dropQueue() {
	o := c.outbox
	if o == nil {
		return
	}
	if c.unsent() > 0 {
		c.writer |= cutShort
	}
	if o.following != nil {
		o.following.makeIdle(anyEnd)
	}
	o.queue.Discard(o.queue.Len())
	o.following, o.cursor, o.fence, o.packets, o.owed, o.thenShut = nil, buffer.Cursor{}, nil, 0, false, false
}

// shutAfterQueue ends the output once the queue has been sent. Nothing may be added to that any more.
func (c *connection) shutAfterQueue() {
	if c.owesOutput() {
		c.outbox.thenShut = true
	} else {
		_ = c.layer().CloseWrite() // if the socket has failed, the next send says so
	}
}

// advanceOutbox is the queue's part of advance.
func (c *connection) advanceOutbox() (todo work) {
	o := c.outbox
	if c.mayPush() && c.socketFull() {
		c.checkProgress()
	}
	if c.state.has(broken) {
		// Other errors end the input too, and close the connection once that has been served.
		if err := c.ownEnding().outputErr; o.owed && (c.writer.has(closeIfLost) || errors.Is(err, syscall.EMSGSIZE)) {
			c.markFailed(err)
		}
		c.dropQueue()
	}
	if c.mayPush() && !c.socketFull() && !o.listed {
		o.listed, todo = true, sendWork
	}
	for p := o.producers; p != nil && !o.waking && c.hasRoomFor(0); p = p.next {
		if c.hasRoomFor(p.size) {
			o.waking, todo = true, todo|roomWork
		}
	}
	if !o.owed && !o.listed && !o.waking && o.producers == nil && o.queue.Len() == 0 {
		c.outbox, *o = nil, outbox{}
		c.writeLock.unmark(lockQueued)
		outboxPool.Put(o)
	}
	return todo
}

// checkProgress applies the write timeout to a queue that is waiting for room.
func (c *connection) checkProgress() {
	o, timeout := c.outbox, c.timeout(writing)
	if timeout > 0 && o.stuckSince != 0 && c.clock().Passed(o.stuckSince.Add(timeout)) {
		// The socket is reported as writable only once much of it is free.
		c.writer &^= awaitingRoom | backingOff
		if c.push() == 0 && c.socketFull() {
			c.abort(c.timedOut(ErrWriteTimeout))
			return
		}
		o.stuckSince = 0
	}
	if o.stuckSince == 0 {
		o.stuckSince = c.clock().Now()
	}
	if timeout > 0 {
		c.wakeAt(o.stuckSince.Add(timeout))
	}
}

// A producer is a call of AfterRoom.
type producer struct {
	c      *connection
	size   int
	resume func()
	next   *producer
}

// hasRoomFor reports whether a producer that has a message of n bytes is to resume.
func (c *connection) hasRoomFor(n int) bool {
	return !c.acceptsMessages() || (c.unsent() <= c.settings.writeLimit/2 && c.fits(n))
}

func (p *producer) Run() {
	defer func() {
		p.c.mu.Lock()
		p.c.endHold()
		p.c.unlock()
	}()
	p.c.protect(p.resume)
}

// wakeProducers is roomWork. It takes mu itself.
func (c *connection) wakeProducers() {
	var due *producer
	c.mu.Lock()
	for link := &c.outbox.producers; *link != nil; {
		if p := *link; c.hasRoomFor(p.size) {
			*link, p.next, due = p.next, due, p
			c.keepRequests().holds++
		} else {
			link = &p.next
		}
	}
	c.outbox.waking = false
	c.unlock()
	for p := due; p != nil; p = p.next {
		c.reactor.workers.Submit(runner.Task(context.Background(), p))
	}
}

// A sender pushes the queues of one reactor's connections in turn, on one worker.
// It never holds its own lock together with a connection's.
type sender struct {
	mu          sync.Mutex
	first, last *outbox
	running     bool
}

// sendsPerRound is how many queues a sender pushes before it lets requests in.
const sendsPerRound = 64

// add is sendWork, and reports whether the sender has to be started.
func (s *sender) add(o *outbox) (start bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.first = o
	} else {
		s.last.next = o
	}
	start, s.last, s.running = !s.running, o, true
	return start
}

// take returns nil, and counts the sender as stopped, if the list is empty.
func (s *sender) take() *outbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.first
	if s.running = o != nil; s.running {
		if s.first, o.next = o.next, nil; s.first == nil {
			s.last = nil
		}
	}
	return o
}

func (s *sender) Run() {
	for sends, o := 1, s.take(); o != nil; sends, o = sends+1, s.take() {
		c := o.conn
		c.mu.Lock()
		o.listed = false
		c.push()
		c.unlock()
		if sends%sendsPerRound == 0 {
			if lookForEvents := c.reactor.workers.OnIdle; lookForEvents != nil {
				lookForEvents()
			}
			sched.Requeue()
		}
	}
}
