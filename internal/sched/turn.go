package sched

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/sys"
)

const (
	shortestTurn = 500 * time.Microsecond
	longestTurn  = 60 * time.Millisecond

	// timeSlice is how long the runtime lets a goroutine, or a chain of them that
	// wake each other, run before it may preempt it.
	timeSlice = 10 * time.Millisecond
	// longAbsence is what only a computing goroutine, or a lack of traffic, explains.
	longAbsence = timeSlice / 2
	// patience is how long a poller waits for events before it gives a contended P up.
	patience = 500 * time.Microsecond
	// spinningDiscount stretches the turns of a spinning poller to 4 ms. Each yield can
	// move it to another thread, which costs a quick exchange more than a round of events.
	spinningDiscount = 8
	// rouseInterval spaces out the looks that idle workers take at a sleeping poller.
	rouseInterval = 100 * time.Microsecond
)

// Sleep is the limit of a poll that is to wait for as long as it takes.
const Sleep time.Duration = -1

// A Poller is a source of events.
type Poller interface {
	// Poll fetches the events that are ready, and reports whether there are any.
	// Given a positive limit, it waits that long for one in a system call, which keeps the P
	// unless the runtime happens to notice.
	Poll(limit time.Duration) bool
	// Rouse, from any goroutine, ends a sleeping Poll at once if events are ready.
	Rouse()
}

// Turns paces one poller. Except for WorkerIdle and AlwaysWritable, only that poller's goroutine may use it.
type Turns struct {
	poller   Poller
	bell     *bell
	fewCores bool // the process has more Ps than cores
	unpaced  bool // it is in a synctest bubble, whose clock measures nothing
	spin     spinner

	rouseAfter atomic.Int64 // when WorkerIdle may next look for events; zero unless asleep

	resumed    clock.Instant // when the P last came back
	charged    clock.Instant // when the turn was last charged
	left       time.Duration // of this turn
	sliceUsed  time.Duration // since the runtime last began a time slice for us
	unreported time.Duration // used, and not yet added to reactorTime
	contended  bool          // the last yield was a long absence
}

// The number of reactors that are polling, and the time that all their turns have taken.
var reactors, reactorTime atomic.Int64

// NewTurns returns the pacing for poller.
func NewTurns(poller Poller) (*Turns, error) {
	bell, err := newBell()
	if err != nil {
		return nil, err
	}
	if bubble.Inside() {
		return &Turns{poller: poller, bell: bell, unpaced: true}, nil
	}
	reactors.Add(1)
	return &Turns{poller: poller, bell: bell, fewCores: runtime.GOMAXPROCS(0) > runtime.NumCPU()}, nil
}

// Close releases what t holds.
func (t *Turns) Close() {
	if !t.unpaced {
		reactors.Add(-1)
	}
	_, _ = t.bell.in.Close(), t.bell.out.Close() // a pipe has nothing to report
}

// AlwaysWritable returns a descriptor that is writable until Close, and must not be written to.
func (t *Turns) AlwaysWritable() int { return sys.DescriptorOf(t.bell.out) }

// Contended reports whether other goroutines are taking the P for milliseconds at a time.
func (t *Turns) Contended() bool { return t.contended }

// AwaitEvents returns once the poller has fetched events. It is told how many the last
// ones were, and whether they were a small message from the same connection as the time before.
func (t *Turns) AwaitEvents(events int, lone bool) {
	if events >= worthALoan {
		t.spin.offerAfter = 0
	}
	if t.unpaced {
		for found := false; !found; {
			found = t.poller.Poll(Sleep)
		}
		return
	}
	if t.poller.Poll(0) || t.waitWithP(lone) {
		return
	}
	// Yielding tells whether the P is in demand, which a sleep does not. It also
	// empties the P's queue, which a sleep in a system call would leave waiting.
	t.yield(runtime.Gosched)
	for found := t.poller.Poll(0); !found; {
		found = t.sleep()
	}
}

// waitWithP waits a little for events, if that pays, and reports whether any came.
func (t *Turns) waitWithP(lone bool) bool {
	if !t.contended {
		return t.spin.poll(t.poller, lone) || (t.fewCores && t.spin.glance(t.poller))
	}
	return t.poller.Poll(patience)
}

func (t *Turns) sleep() (found bool) {
	from := thisMoment()
	t.rouseAfter.Store(int64(from.at.Add(rouseInterval)))
	found = t.poller.Poll(Sleep)
	t.rouseAfter.Store(0)
	keepPreemptive()
	if t.contended = t.begin(from) && t.contended; !t.contended {
		t.left = min(t.left, timeSlice) // the absence may have been for lack of traffic alone
	}
	t.spin.slept(t.charged.Sub(from.at))
	return found
}

// WorkerIdle is called by a worker that has run out of tasks. While handlers that
// had blocked are resuming one after another, the runtime does not wake a sleeping
// poller. New requests would wait for the last of them, and then all block
// together while the P stands idle.
func (t *Turns) WorkerIdle() {
	after := t.rouseAfter.Load()
	if after == 0 {
		return
	}
	if at := clock.Now(); at >= clock.Instant(after) && t.rouseAfter.CompareAndSwap(after, int64(at.Add(rouseInterval))) {
		t.poller.Rouse()
	}
}

// EndRound charges a round of events to the turn, and yields if that is over.
func (t *Turns) EndRound() {
	if t.unpaced {
		return
	}
	end := clock.Now()
	if end.Sub(t.charged) > timeSlice && t.contended {
		t.displaced()
		t.resumed = clock.Now()
	}
	used := min(end.Sub(t.charged), timeSlice) // a longer round was preempted, and the rest of its time was another's
	t.charged, t.sliceUsed = end, t.sliceUsed+used
	if t.unreported += used; t.unreported >= shortestTurn {
		reactorTime.Add(int64(t.unreported))
		t.unreported = 0
	}
	if t.spin.spun && !t.contended {
		used /= spinningDiscount
	}
	t.left -= used
	switch {
	case t.left <= 0 && t.contended:
		t.yield(runtime.Gosched)
	case t.left <= 0:
		t.yield(t.bell.ring)
	case t.sliceUsed > timeSlice*3/4:
		// Preemption would end the turn early, or strand a request in mid-handler.
		t.requeue()
	}
}

// requeue goes on with the turn, unless a computing goroutine was in the P's queue and has ended it.
func (t *Turns) requeue() {
	from := thisMoment()
	Requeue()
	if t.sliceUsed = 0; clock.Now().Sub(from.at) >= longAbsence {
		t.displaced()
		t.contended = t.begin(from)
	}
}

// displaced is called when the runtime took the P in mid-turn, and has just given it back.
func (t *Turns) displaced() {
	if t.charged.Sub(t.resumed) < longAbsence { // we had hardly used it
		padGlobalQueue()
	}
}

func (t *Turns) yield(how func()) {
	from := thisMoment()
	how()
	t.contended = t.begin(from)
}

// A moment is the time, and the reading of reactorTime then.
type moment struct {
	at          clock.Instant
	reactorTime time.Duration
}

func thisMoment() moment { return moment{clock.Now(), time.Duration(reactorTime.Load())} }

// begin starts a turn after an absence, and reports whether that was a long one.
func (t *Turns) begin(from moment) (long bool) { return t.beginAt(from, thisMoment()) }

func (t *Turns) beginAt(from, to moment) (long bool) {
	t.charged, t.resumed, t.left, t.sliceUsed = to.at, to.at, shortestTurn, 0
	away := to.at.Sub(from.at)
	if away > shortestTurn {
		procs := int64(runtime.GOMAXPROCS(0))
		away -= (to.reactorTime - from.reactorTime) / time.Duration(procs)
		sharers := max(reactors.Load(), procs) // more reactors than Ps split what they earn
		t.left = min(max(time.Duration(int64(away)*2/sharers*procs), shortestTurn), longestTurn)
	}
	return away >= longAbsence
}
