package clock

import (
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
	"github.com/netpoll/netpoll/internal/paged"
)

// An Alarm is all that its owner keeps for being woken, where a runtime timer
// would take over a hundred bytes. The zero Alarm is not set.
type Alarm struct {
	// at is when it rings, or zero. It changes under both the owner's lock and the
	// heap's, which lets most calls of Set return without the heap's.
	at tick
	// place is one more than the index in the heap, or zero. The heap's lock guards it.
	place int32
}

// A tick is an Instant in units of 66 µs. It wraps every 78 hours.
type tick uint32

const (
	tickShift = 16
	// horizon keeps every alarm near enough for ticks to be compared.
	horizon = 24 * time.Hour
)

// tickAfter rounds up, and never gives zero.
func tickAfter(t Instant) tick { return max(tick(t>>tickShift)+1, 1) }

func (t tick) since(u tick) time.Duration { return time.Duration(int32(t-u)) << tickShift }

// An Owner has one Alarm.
type Owner interface {
	Alarm() *Alarm
	// Ring must not block, as the owners that are due take turns on one goroutine.
	Ring()
}

// Alarms is a heap of alarms behind one runtime timer. The zero value is ready.
// The caller of each method holds the owner's lock.
type Alarms[T Owner] struct {
	// Clock may be set before first use. Unless it is Real, there must be only one owner.
	Clock Clock

	mu       sync.Mutex
	owners   paged.Array[T]
	count    int
	timer    *time.Timer
	inBubble *bubbleAlarm
}

// Set has the owner rung at the given time or earlier, and is passed the present
// one. An alarm is never postponed, so one that is set for each request costs the
// heap one change in each timeout period.
func (h *Alarms[T]) Set(owner T, at, now Instant) {
	if h.Clock != Real {
		h.setInBubble(owner, at, now)
		return
	}
	a, when := owner.Alarm(), tickAfter(min(max(at, now), now.Add(horizon)))
	if a.at != 0 && when.since(a.at) >= 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	i := int(a.place) - 1
	if i < 0 {
		if i, h.count = h.count, h.count+1; h.count > h.owners.Len() {
			h.owners.Grow()
		}
	}
	a.at = when
	if h.settle(i, owner); a.place == 1 {
		h.startTimer()
	}
}

// Rung must be called by Ring, before the alarm is set again.
func (h *Alarms[T]) Rung(owner T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a := owner.Alarm(); a.place == 0 {
		a.at = 0
	}
}

// Stop lets go of the owner, who may still be rung once.
func (h *Alarms[T]) Stop(owner T) {
	if h.Clock != Real {
		h.stopInBubble()
		return
	}
	a := owner.Alarm()
	if a.at == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.place != 0 {
		h.remove(int(a.place) - 1)
	}
	a.at = 0
}

func (h *Alarms[T]) alarm(i int) *Alarm { return (*h.owners.At(i)).Alarm() }

func (h *Alarms[T]) untilFirst() time.Duration { return h.alarm(0).at.since(tick(Now() >> tickShift)) }

func (h *Alarms[T]) startTimer() {
	switch {
	case bubble.Inside():
		bubble.Outside(h.startTimer)
	case h.timer == nil:
		h.timer = time.AfterFunc(h.untilFirst(), h.ringDue)
	default:
		h.timer.Reset(h.untilFirst())
	}
}

func (h *Alarms[T]) ringDue() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.count > 0 {
		if h.untilFirst() > 0 {
			h.startTimer()
			return
		}
		first := *h.owners.At(0)
		h.remove(0)
		h.mu.Unlock()
		first.Ring()
		h.mu.Lock()
	}
}

func (h *Alarms[T]) remove(i int) {
	var none T
	h.alarm(i).place = 0
	h.count--
	last := *h.owners.At(h.count)
	if *h.owners.At(h.count) = none; i < h.count {
		h.settle(i, last)
	}
	if h.owners.Len()-h.count >= 2*paged.PageSize {
		h.owners.Shrink()
	}
}

// settle puts owner in the heap's order, starting from the vacant index i.
func (h *Alarms[T]) settle(i int, owner T) {
	at := owner.Alarm().at
	for ; i > 0 && at.since(h.alarm((i-1)/2).at) < 0; i = (i - 1) / 2 {
		h.put(i, *h.owners.At((i - 1) / 2))
	}
	for child := 2*i + 1; child < h.count; i, child = child, 2*child+1 {
		if child+1 < h.count && h.alarm(child+1).at.since(h.alarm(child).at) < 0 {
			child++
		}
		if at.since(h.alarm(child).at) <= 0 {
			break
		}
		h.put(i, *h.owners.At(child))
	}
	h.put(i, owner)
}

func (h *Alarms[T]) put(i int, owner T) {
	*h.owners.At(i) = owner
	owner.Alarm().place = int32(i + 1)
}
