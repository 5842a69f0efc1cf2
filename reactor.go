package netpoll

import (
	"sync"
	"sync/atomic"

	"github.com/netpoll/netpoll/internal/sched"
	"github.com/netpoll/netpoll/internal/worker"
)

// readiness is what a socket is ready for, or what its owner wants to hear of.
type readiness uint8

const (
	readable readiness = 1 << iota
	writable
	hungUp // the peer has closed or reset its side; input may still be waiting
	onEdge // report a condition once, and not for as long as it holds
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
	bytes int // read in this round
}

// A reactor is one shard of the library: a poller, the sockets it watches, and
// the workers that serve them. Nothing on a request's path is shared between reactors.
type reactor struct {
	poller  *poller // nil on the portable backend
	workers worker.Pool
	held    heldOutput

	bytesIn  atomic.Int64
	_        [56]byte // pollers count input and workers output: keep them on separate cache lines
	bytesOut atomic.Int64
	accepted atomic.Int64
	closed   [closeKinds]atomic.Int64

	mu    sync.Mutex
	pages []*[slotsPerPage]slot // paged, so that growing leaves no garbage
	free  []uint32
}

const slotsPerPage = 256

type slot struct {
	watcher    watcher
	generation uint32
}

func (r *reactor) slot(index uint32) *slot { return &r.pages[index/slotsPerPage][index%slotsPerPage] }

// add enrols w, and stores its token in *t before anyone can find it.
func (r *reactor) add(w watcher, t *token) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.free) == 0 {
		r.pages = append(r.pages, new([slotsPerPage]slot))
		for i := 1; i <= slotsPerPage; i++ {
			r.free = append(r.free, uint32(len(r.pages)*slotsPerPage-i))
		}
	}
	index := r.free[len(r.free)-1]
	r.free = r.free[:len(r.free)-1]
	s := r.slot(index)
	s.watcher = w
	*t = token{index, s.generation}
}

func (r *reactor) remove(t token) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*r.slot(t.slot) = slot{generation: t.generation + 1}
	r.free = append(r.free, t.slot)
}

// eachConnection calls visit, with no lock held, for the connections that are
// open throughout, and perhaps for others.
func eachConnection(visit func(*connection)) {
	for _, r := range pollers.all() {
		r.mu.Lock()
		pages := r.pages
		r.mu.Unlock()
		for _, page := range pages {
			r.mu.Lock()
			slots := *page
			r.mu.Unlock()
			for i := range slots {
				if c, ok := slots[i].watcher.(*connection); ok {
					visit(c)
				}
			}
		}
	}
}
