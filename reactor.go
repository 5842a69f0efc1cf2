package netpoll

import (
	"math"
	"sync"

	"github.com/netpoll/netpoll/internal/bubble"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/cork"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/paged"
	"github.com/netpoll/netpoll/internal/sched"
	"github.com/netpoll/netpoll/internal/transport"
	"github.com/netpoll/netpoll/internal/worker"
)

// The pollers report readiness in the terms of package transport.
type readiness = transport.Readiness

const (
	readable = transport.Readable
	writable = transport.Writable
	hungUp   = transport.HungUp
	onEdge   = transport.OnEdge
)

// A token names a watcher in events. An event can outlive its watcher, so it
// cannot carry a descriptor number, which the kernel may have given to another.
type token struct{ slot, generation uint32 }

// A watcher is the owner of a socket.
type watcher interface {
	// handle reacts to readiness, without blocking or running user code.
	// It leaves the work that follows in b.
	handle(what readiness, b *batch)
}

// A batch is the work that a round of events has given rise to.
type batch struct {
	sched.Round
	bytes int           // read in this round
	now   clock.Instant // when its first handler fell due, or zero
}

// A reactor is one shard of the library: a poller, the sockets it watches, and
// the workers that serve them. No lock on a request's path is shared between reactors.
type reactor struct {
	*ledger
	inBubble bool // see newBubbleReactor
	watchers int  // guarded by mu; while there are any, the reactor holds its poller

	poller  polling
	workers worker.Pool
	alarms  clock.Alarms[*owner]
	corked  cork.Timer
	sender  sender
}

// A ledger lists a reactor's watchers, and keeps its statistics.
type ledger struct {
	totals totals
	index  int // among the ledgers, of which that of bubbles is the first

	mu          sync.Mutex
	generation  uint32                   // of the latest token, and never zero
	connections paged.Array[*connection] // by slot
	free        []uint32                 // slots
	others      map[token]watcher        // listeners and UDP sockets, which are few

	_ [64]byte // keeps the next ledger off these cache lines
}

// bubbles has the ledger that the reactors of all bubbles share, so that ReadStats
// and Shutdown see their connections. It serves nothing itself.
var bubbles = reactor{ledger: new(ledger)}

// newBubbleReactor returns a reactor for one connection or UDP socket that is opened
// in a synctest bubble. Its callbacks must run there, and no other's may, so it
// shares no goroutine or timer. It has them only while they are at work, and a
// poller only while it watches a socket, which lets the bubble wait and end.
func newBubbleReactor() *reactor {
	r := newReactor(bubbles.ledger)
	r.inBubble, r.workers.InBubble, r.alarms.Clock = true, true, clock.Fake
	return r
}

// chooseClock comes before c first asks the time.
func (r *reactor) chooseClock(c *connection) {
	if !r.inBubble {
		return
	}
	onSocket := !c.traits.has(wrapped)
	if c.socket.WithTCP(func(int) { onSocket = true }); onSocket {
		r.alarms.Clock = clock.RealInBubble
	}
}

// clock returns the time that c goes by.
func (c *connection) clock() clock.Clock { return c.reactor.alarms.Clock }

// waitOn is cond.Wait for a call on one of r's connections. A shared reactor must
// not wake a goroutine in a bubble, so there another waits in its place.
func (r *reactor) waitOn(cond interface{ Wait() }) {
	if !r.inBubble && bubble.Inside() {
		bubble.Outside(cond.Wait)
	} else {
		cond.Wait()
	}
}

// hold keeps r's poller from stopping until release.
func (r *reactor) hold() {
	if !r.inBubble {
		pollers.hold()
	}
}

func (r *reactor) release() {
	if !r.inBubble {
		pollers.release()
	} else if err := r.poller.stop(); err != nil {
		go logging.Logger().Error("netpoll: cannot stop a poller", "error", err) // the logger is the user's code
	}
}

// noSlot is in the token of a watcher that is not a connection.
const noSlot = math.MaxUint32

// add enrols w, and stores its token in *t before anyone can find it.
func (r *reactor) add(w watcher, t *token) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers++; r.watchers == 1 {
		r.hold()
	}
	r.generation = max(r.generation+1, 1)
	c, ok := w.(*connection)
	if !ok {
		if *t = (token{noSlot, r.generation}); r.others == nil {
			r.others = map[token]watcher{}
		}
		r.others[*t] = w
		return
	}
	if len(r.free) == 0 {
		r.connections.Grow()
		for i := 1; i <= paged.PageSize; i++ {
			r.free = append(r.free, uint32(r.connections.Len()-i))
		}
	}
	*t, r.free = token{r.free[len(r.free)-1], r.generation}, r.free[:len(r.free)-1]
	*r.connections.At(int(t.slot)) = c
}

// remove undoes add. The poller must no longer be watching for t.
func (r *reactor) remove(t token) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watchers--; r.watchers == 0 {
		r.release()
	}
	if t.slot == noSlot {
		delete(r.others, t)
		return
	}
	*r.connections.At(int(t.slot)) = nil
	r.free = append(r.free, t.slot)
}

// eachConnection calls visit, with no lock held, for the connections that are
// open throughout, and perhaps for others.
func eachConnection(visit func(*connection)) {
	for _, r := range pollers.all() {
		var page [paged.PageSize]*connection
		for start := 0; r.copyPage(start, &page); start += len(page) {
			for _, c := range page {
				if c != nil {
					visit(c)
				}
			}
		}
	}
}

func (r *reactor) copyPage(start int, page *[paged.PageSize]*connection) (exists bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if start >= r.connections.Len() {
		return false
	}
	for i := range page {
		page[i] = *r.connections.At(start + i)
	}
	return true
}
