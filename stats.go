package netpoll

import (
	"errors"
	"io"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
)

// Stats is a snapshot of the connections of a process, or of one [EventLoop].
type Stats struct {
	Open           int // connections that still hold a descriptor
	Paused         int // of those, the ones that are not being read, as their input buffer is full
	BusyWorkers    int // workers that are running a callback; a custom Runner's are not counted
	BlockedWriters int // calls of Write or Flush that are waiting for a peer, or for each other

	Accepted         int64 // connections that a listener has accepted, or that have joined a loop, so far
	FailedHandshakes int64 // of WithTLS and StartTLS, so far
	BytesIn          int64 // read so far; with TLS, the handshake and then plain text
	BytesOut         int64 // sent so far, likewise
	BufferBytes      int64 // input that is buffered and unread
	UnsentBytes      int64 // output that is queued, or left of a blocked write; a Group's counts for each member

	Closed CloseCounts
}

// CloseCounts counts closed connections by their [CloseCause].
type CloseCounts struct {
	Local    int64 // by Close or Detach
	Peer     int64 // after the peer closed cleanly
	Error    int64 // a reset or other failure, a failed handshake, or a bad or slow frame
	Limit    int64 // ErrMessageTooLarge or ErrWriteBufferFull
	Idle     int64 // ErrMaxIdleTime
	Shutdown int64 // ErrShutdown
	Aborted  int64 // ErrAborted
	Panic    int64 // ErrPanic
}

// ConnectionStats is a snapshot of one connection. The counts mean what they do in [Stats].
type ConnectionStats struct {
	BufferBytes    int64
	UnsentBytes    int64
	BlockedWriters int
	Paused         bool
	Closed         bool // it is waiting for a callback to return, or for its output to be delivered

	// Running is how long the present call of OnRequest or OnConnect has taken, any wait
	// for a worker included, or zero if there is none. To spare the clock, up to 16
	// calls that follow a quick one without a break are timed as one.
	Running time.Duration
}

// ReadStats takes a snapshot of the process's connections, accepted and dialled.
// It glances at every open one, and stops none.
func ReadStats() Stats {
	var s Stats
	for _, r := range pollers.all() {
		s.BusyWorkers += r.workers.Busy()
		r.totals.addTo(&s)
	}
	eachConnection(s.include)
	return s
}

// ReadLoopStats is [ReadStats] for the connections that loop has accepted, or that
// have joined it. As loops share their workers, BusyWorkers counts the callbacks
// that are running or due, on any Runner. It fails only if loop is not from [NewEventLoop].
func ReadLoopStats(loop EventLoop) (Stats, error) {
	var s Stats
	l, err := loopOf("ReadLoopStats", loop)
	if err != nil {
		return s, err
	}
	for _, counts := range l.counters.all() {
		counts.addTo(&s)
	}
	l.each(func(c *connection) {
		s.include(c)
		s.BusyWorkers += c.busyCallbacks()
	})
	return s, nil
}

// WalkConnections calls visit for each of loop's connections, in no particular order,
// until it returns false. No lock is held, so visit may block, [Send], Close or [Abort].
// It must not use a Reader or Writer that is a handler's.
//
// A connection that opens or closes meanwhile may be left out, and so is one that
// has yet to pass the handshake of [WithTLS]. WalkConnections fails only if loop is
// not from [NewEventLoop].
func WalkConnections(loop EventLoop, visit func(Connection, ConnectionStats) bool) error {
	l, err := loopOf("WalkConnections", loop)
	if err != nil {
		return err
	}
	if visit == nil {
		return errors.New("netpoll: WalkConnections needs a function")
	}
	more := true
	l.each(func(c *connection) {
		// Before the handshake, whatever visit sent would go in the clear.
		if more && (c.settings.handshake == nil || c.upper.Load() != nil) {
			more = visit(c.self(), c.stats())
		}
	})
	return nil
}

func (s *Stats) include(c *connection) {
	one := c.stats()
	s.Open++
	s.BufferBytes += one.BufferBytes
	s.UnsentBytes += one.UnsentBytes
	s.BlockedWriters += one.BlockedWriters
	if one.Paused {
		s.Paused++
	}
}

// stats takes mu, for a moment, only if output is on its way.
func (c *connection) stats() ConnectionStats {
	s := ConnectionStats{
		BufferBytes: int64(max(c.Len(), 0)),
		Paused:      c.state.has(paused),
		Closed:      c.state.has(closed),
		Running:     c.running(),
	}
	if !c.writeLock.is(lockTaken | lockQueued) {
		return s
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.UnsentBytes = int64(c.unsent())
	if c.writer.has(writeWaiting) {
		s.BlockedWriters++
	}
	if c.waits != nil {
		s.UnsentBytes += int64(c.waits.unsent)
		for _, w := range c.waits.queue {
			if w.direction == writing {
				s.BlockedWriters++
			}
		}
	}
	return s
}

func (c *connection) busyCallbacks() int {
	if c.state.phase() == phaseTearingDown {
		return 1
	}
	return bits.OnesCount32(uint32(c.state.load() & (serving | notifying | idling)))
}

// Timing the handler.
//
// A connection is not idle while its handler runs, so lastActive is free. It holds
// the start of the call then, negated.

const (
	// quickCall is how short a call must be for the next untimedCalls to go without a
	// reading of the clock, which would cost a pipelined request a few percent.
	quickCall    = time.Millisecond
	untimedCalls = 15
)

// startTiming goes with serveWork. The connections of a batch share one reading of the clock.
func (c *connection) startTiming(b *batch) {
	if b == nil {
		c.lastActive.Store(-int64(c.clock().Now()))
		return
	}
	if b.now == 0 {
		b.now = c.clock().Now()
	}
	c.lastActive.Store(-int64(b.now))
}

// restartTiming comes before a further call, and returns how many after that need not be timed.
func (c *connection) restartTiming() (untimed int) {
	now := c.clock().Now()
	if now.Sub(clock.Instant(-c.lastActive.Swap(-int64(now)))) < quickCall {
		return untimedCalls
	}
	return 0
}

// stopTiming is also markActive.
func (c *connection) stopTiming() { c.lastActive.Store(0) }

func (c *connection) running() time.Duration {
	if start := clock.Instant(-c.lastActive.Load()); start > 0 {
		return max(c.clock().Now().Sub(start), 1)
	}
	return 0
}

// Counting.
//
// An event is counted once, in memory that no other reactor writes to: each loop has
// counters for each reactor, and each reactor has more for connections of no loop.

type counters struct {
	bytesIn  atomic.Int64
	_        [56]byte // pollers count input and workers output: keep them on separate cache lines
	bytesOut atomic.Int64
	events   [closeEvent + closeKinds]atomic.Int64
	_        [64]byte // keeps whatever follows off these cache lines
}

// The indexes of counters.events.
const (
	acceptedEvent = iota
	failedHandshakeEvent
	closeEvent // the first of closeKinds
)

// counters returns where c's events are counted, between beginCounting and endCounting.
func (c *connection) counters() *counters {
	if l := c.settings.loop; l != nil {
		return l.counters.all()[c.reactor.index]
	}
	return &c.reactor.totals.rest
}

func (k *counters) addTo(s *Stats) {
	s.BytesIn += k.bytesIn.Load()
	s.BytesOut += k.bytesOut.Load()
	s.Accepted += k.events[acceptedEvent].Load()
	s.FailedHandshakes += k.events[failedHandshakeEvent].Load()
	for kind, total := range s.Closed.byKind() {
		*total += k.events[closeEvent+kind].Load()
	}
}

// merge adds other's counts to k, or with a sign of -1 takes them away.
func (k *counters) merge(other *counters, sign int64) {
	k.bytesIn.Add(sign * other.bytesIn.Load())
	k.bytesOut.Add(sign * other.bytesOut.Load())
	for i := range k.events {
		if n := other.events[i].Load(); n != 0 {
			k.events[i].Add(sign * n)
		}
	}
}

// loopCounters are a loop's counters, by the index of a reactor's ledger.
type loopCounters struct {
	mu   sync.Mutex // held to replace the list with a longer one
	list atomic.Pointer[[]*counters]
}

func (l *loopCounters) all() []*counters {
	if list := l.list.Load(); list != nil {
		return *list
	}
	return nil
}

// reach makes sure that there are counters at index.
func (l *loopCounters) reach(index int) {
	if index < len(l.all()) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	list := slices.Clone(l.all())
	for len(list) <= index {
		list = append(list, new(counters))
	}
	l.list.Store(&list)
}

// totals add up all that one reactor has counted. They refer to a loop's counters only
// while it has connections there, so that a loop that is dropped leaves nothing behind.
type totals struct {
	rest counters // the total, less the loops' counters that are in use; connections of no loop count here

	mu    sync.Mutex
	inUse map[*counters]int // with the number of connections of each
}

// beginCounting comes before c's first event.
func (c *connection) beginCounting() {
	if l := c.settings.loop; l != nil {
		l.counters.reach(c.reactor.index)
		c.reactor.totals.use(c.counters(), 1)
	}
}

// endCounting comes after c's last event.
func (c *connection) endCounting() {
	if c.settings.loop != nil {
		c.reactor.totals.use(c.counters(), -1)
	}
}

// use changes the number of connections that count in k, and leaves the total as it is.
func (t *totals) use(k *counters, change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inUse == nil {
		t.inUse = map[*counters]int{}
	}
	before := t.inUse[k]
	switch t.inUse[k] = before + change; {
	case before == 0:
		t.rest.merge(k, -1)
	case before+change == 0:
		t.rest.merge(k, 1)
		delete(t.inUse, k)
	}
}

func (t *totals) addTo(s *Stats) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rest.addTo(s)
	for k := range t.inUse {
		k.addTo(s)
	}
}

const closeKinds = 8

func (c *CloseCounts) byKind() [closeKinds]*int64 {
	return [...]*int64{&c.Local, &c.Peer, &c.Limit, &c.Idle, &c.Shutdown, &c.Aborted, &c.Panic, &c.Error}
}

// closeKindOf returns cause's index in byKind.
func closeKindOf(cause error) int {
	if cause == errClosedLocally {
		return 0
	}
	if cause == io.EOF {
		return 1
	}
	if errors.Is(cause, ErrWriteBufferFull) {
		return 2
	}
	for i, sentinel := range [...]error{ErrMessageTooLarge, ErrMaxIdleTime, ErrShutdown, ErrAborted, ErrPanic} {
		if errors.Is(cause, sentinel) {
			return 2 + i
		}
	}
	return closeKinds - 1
}
