//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"errors"
	"time"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/sched"
)

// Each backend defines a poller with these methods. It reports readiness and
// nothing more: it never reads, writes or closes a socket, and package sched
// decides when it waits.
var _ interface {
	// watch changes what fd is watched for, from any goroutine. Wanting nothing
	// removes it. A condition that already holds is reported, in either mode.
	watch(fd int, t token, was, want readiness) error
	// poll returns the events that are ready, after waiting up to limit for one,
	// or without end if that is [sched.Sleep]. It may return none, and the result
	// is valid until the next call.
	poll(limit time.Duration) ([]event, error)
	// rouse ends a sleeping poll at once if events are ready, from any goroutine.
	rouse()
	close() error
} = (*poller)(nil)

type event struct {
	token token
	what  readiness
}

// A round is kept small enough for its blocks to be handled, and reused, while
// they are still in cache.
const (
	eventsPerRound = 64
	bytesPerRound  = 256 << 10
)

func newReactor() (*reactor, error) {
	p, err := newPoller()
	if err != nil {
		return nil, err
	}
	loop := &pollLoop{reactor: &reactor{poller: p}}
	if loop.turns, err = sched.NewTurns(loop); err != nil {
		return nil, errors.Join(err, p.close())
	}
	loop.workers.OnIdle = loop.turns.WorkerIdle
	go loop.run()
	return loop.reactor, nil
}

// A pollLoop is the state of a reactor's one polling goroutine.
type pollLoop struct {
	*reactor
	turns    *sched.Turns
	events   []event
	watchers [eventsPerRound]watcher // the owner of each event, or nil if it is stale
	round    batch
}

func (l *pollLoop) run() {
	var previous token
	for lone := false; ; {
		l.turns.AwaitEvents(lone)
		l.findWatchers()
		received := l.deliver()
		lone = len(l.events) == 1 && l.events[0].token == previous && received > 0 && received <= buffer.SmallRead
		previous = l.events[0].token
	}
}

// Poll implements [sched.Poller].
func (l *pollLoop) Poll(limit time.Duration) bool {
	var err error
	if l.events, err = l.poller.poll(limit); err != nil {
		go logging.Logger().Error("netpoll: polling failed", "error", err) // the logger is the user's code
		time.Sleep(100 * time.Millisecond)
	}
	return len(l.events) > 0
}

// Rouse implements [sched.Poller].
func (l *pollLoop) Rouse() { l.poller.rouse() }

func (l *pollLoop) findWatchers() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, e := range l.events {
		l.watchers[i] = l.find(e.token)
	}
}

// find returns nil if the token's watcher has been removed. The caller holds mu.
func (r *reactor) find(t token) watcher {
	if t.slot == noSlot {
		return r.others[t]
	}
	if c := *r.connections.At(int(t.slot)); c != nil && c.token == t {
		return c
	}
	return nil
}

// deliver handles the events and starts the work that follows. It returns how many bytes were read.
func (l *pollLoop) deliver() (received int) {
	for i, e := range l.events {
		if l.watchers[i] != nil {
			l.watchers[i].handle(e.what, &l.round)
			l.watchers[i] = nil
		}
		// Of several woken goroutines all but one join the P's queue, and for every 61
		// that it takes from there the runtime gives the P to the global queue.
		oneAtATime := l.round.Woke() && l.turns.Contended()
		if oneAtATime || i == len(l.events)-1 || l.round.bytes >= bytesPerRound {
			received, l.round.bytes = received+l.round.bytes, 0
			l.round.Start(&l.workers)
			l.turns.EndRound()
		}
	}
	return received
}
