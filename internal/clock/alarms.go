package clock

import (
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/paged"
)

// An Alarm is all that its owner keeps for being woken, where a runtime timer
// would take over a hundred bytes. The zero Alarm is not set.
type Alarm struct {
	// by is a time by which the alarm rings, in Millis, or zero. The owner's lock
	// guards it, which lets most calls of Set return without the heap's.
	by uint32
	// place is one more than the index in the heap, or zero. The heap's lock guards it.
	place int32
}

// Rung must be called by Ring, under the owner's lock, before the alarm is set again.
func (a *Alarm) Rung() { a.by = 0 }

// An Owner has one Alarm.
type Owner interface {
	Alarm() *Alarm
	// Ring must not block, as the owners that are due take turns on one goroutine.
	Ring()
}

// Alarms is a heap of alarms behind one runtime timer. The zero value is ready.
type Alarms[T Owner] struct {
	mu      sync.Mutex
	entries paged.Array[entry[T]]
	count   int
	timer   *time.Timer
}

type entry[T Owner] struct {
	at    Instant
	owner T
}

// horizon keeps every alarm near enough for wrapping Millis to be compared.
const horizon = 24 * time.Hour

// Set has the owner rung at the given time or earlier. An alarm is never put back,
// so one that is set for each request costs the heap one change in each timeout
// period. The caller holds the owner's lock, and passes the present time.
func (h *Alarms[T]) Set(owner T, at, now Instant) {
	a := owner.Alarm()
	if at = min(max(at, now), now.Add(horizon)); a.by != 0 && int32(at.Millis()-a.by) >= 0 {
		return
	}
	a.by = (at.Millis() + 1) | 1 // never zero
	h.mu.Lock()
	defer h.mu.Unlock()
	i := int(a.place) - 1
	if i < 0 {
		if i, h.count = h.count, h.count+1; h.count > h.entries.Len() {
			h.entries.Grow()
		}
	} else if h.entries.At(i).at <= at {
		return
	}
	if h.settle(i, entry[T]{at, owner}); a.place == 1 {
		h.startTimer(now)
	}
}

// Stop lets go of the owner, who may still be rung once. The caller holds the owner's lock.
func (h *Alarms[T]) Stop(owner T) {
	a := owner.Alarm()
	if a.by == 0 {
		return
	}
	a.by = 0
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.place != 0 {
		h.remove(int(a.place) - 1)
	}
}

func (h *Alarms[T]) startTimer(now Instant) {
	if wait := h.entries.At(0).at.Sub(now); h.timer == nil {
		h.timer = time.AfterFunc(wait, h.ringDue)
	} else {
		h.timer.Reset(wait)
	}
}

func (h *Alarms[T]) ringDue() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.count > 0 {
		first, now := *h.entries.At(0), Now()
		if first.at > now {
			h.startTimer(now)
			return
		}
		h.remove(0)
		h.mu.Unlock()
		first.owner.Ring()
		h.mu.Lock()
	}
}

func (h *Alarms[T]) remove(i int) {
	h.entries.At(i).owner.Alarm().place = 0
	h.count--
	last := *h.entries.At(h.count)
	if *h.entries.At(h.count) = (entry[T]{}); i < h.count {
		h.settle(i, last)
	}
	if h.entries.Len()-h.count >= 2*paged.PageSize {
		h.entries.Shrink()
	}
}

// settle puts e in the heap's order, starting from the vacant index i.
func (h *Alarms[T]) settle(i int, e entry[T]) {
	for ; i > 0 && e.at < h.entries.At((i-1)/2).at; i = (i - 1) / 2 {
		h.put(i, *h.entries.At((i - 1) / 2))
	}
	for child := 2*i + 1; child < h.count; i, child = child, 2*child+1 {
		if child+1 < h.count && h.entries.At(child+1).at < h.entries.At(child).at {
			child++
		}
		if e.at <= h.entries.At(child).at {
			break
		}
		h.put(i, *h.entries.At(child))
	}
	h.put(i, e)
}

func (h *Alarms[T]) put(i int, e entry[T]) {
	*h.entries.At(i) = e
	e.owner.Alarm().place = int32(i + 1)
}
