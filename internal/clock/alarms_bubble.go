package clock

import (
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
)

// A bubbleAlarm stands in for the heap in a bubble. It rings there, and at the
// very instant, since a test on a fake clock can tell if it is a tick late.
type bubbleAlarm struct {
	at   Instant
	stop func()
}

func (h *Alarms[T]) setInBubble(owner T, at, now Instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.inBubble
	if at == Never || (old != nil && old.at <= at) {
		return
	}
	if old != nil {
		old.stop()
	}
	alarm := &bubbleAlarm{at: at}
	h.inBubble = alarm
	alarm.stop = h.Clock.afterFunc(at.Sub(now), func() {
		h.mu.Lock()
		current := h.inBubble == alarm
		if current {
			h.inBubble = nil
		}
		h.mu.Unlock()
		if current {
			owner.Ring()
		}
	})
}

func (h *Alarms[T]) stopInBubble() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.inBubble != nil {
		h.inBubble.stop()
		h.inBubble = nil
	}
}

// afterFunc calls f in the caller's bubble once d has passed, and perhaps after stop.
func (c Clock) afterFunc(d time.Duration, f func()) (stop func()) {
	var timer *time.Timer
	if c == Fake {
		timer = time.AfterFunc(d, f)
		return func() { timer.Stop() }
	}
	var gate sync.Mutex // which, unlike a channel, may be opened from outside
	gate.Lock()
	open := sync.OnceFunc(gate.Unlock)
	bubble.Outside(func() { timer = time.AfterFunc(d, open) })
	go func() {
		gate.Lock()
		f()
	}()
	return func() {
		timer.Stop()
		open()
	}
}
