//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"errors"
	"sync"
	"sync/atomic"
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
	// It may race with close, and then changes nothing.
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

func newReactor(l *ledger) *reactor {
	r := &reactor{ledger: l}
	r.poller.reactor, r.workers.OnIdle = r, r.poller.workerIdle
	return r
}

// A polling is a reactor's poller together with its goroutine, which exist only while they are needed.
type polling struct {
	reactor *reactor
	mu      sync.Mutex               // held to start and to stop
	loop    atomic.Pointer[pollLoop] // nil while stopped
}

// watch is the poller's, for a watcher that has been added to the reactor.
func (p *polling) watch(fd int, t token, was, want readiness) error {
	if p.loop.Load() == nil { // it stopped after the reactor was picked, or is a bubble's
		if err := p.start(); err != nil {
			return err
		}
	}
	return p.loop.Load().poller.watch(fd, t, was, want)
}

// start does nothing if the poller is running.
func (p *polling) start() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.loop.Load() != nil {
		return nil
	}
	l := &pollLoop{reactor: p.reactor}
	if l.poller, err = newPoller(); err != nil {
		return err
	}
	if l.turns, err = sched.NewTurns(l); err != nil {
		return errors.Join(err, l.poller.close())
	}
	p.loop.Store(l)
	go l.run()
	return nil
}

// stopToken is in the event that ends a pollLoop. No watcher has it.
var stopToken = token{slot: noSlot}

// stop is for a reactor that has no watchers. It does not wait, and if it fails the poller goes on.
func (p *polling) stop() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.loop.Load(); l != nil {
		// An event ends a sleep on every backend, and this one needs no descriptor of its own.
		if err := l.poller.watch(l.turns.AlwaysWritable(), stopToken, 0, writable); err != nil {
			return err
		}
		p.loop.Store(nil)
	}
	return nil
}

func (p *polling) workerIdle() {
	if l := p.loop.Load(); l != nil {
		l.turns.WorkerIdle()
	}
}

// A pollLoop is the state of a reactor's polling goroutine, which closes poller and turns as it ends.
type pollLoop struct {
	reactor  *reactor
	poller   *poller
	turns    *sched.Turns
	events   []event
	watchers [eventsPerRound]watcher // the owner of each event, or nil if it is stale
	round    batch
}

func (l *pollLoop) run() {
	var previous token
	for lone := false; previous != stopToken; {
		l.turns.AwaitEvents(len(l.events), lone)
		l.findWatchers()
		received := l.deliver()
		lone = len(l.events) == 1 && l.events[0].token == previous && received > 0 && received <= buffer.SmallRead
		previous = l.events[0].token
	}
	_ = l.poller.close() // the descriptor is free afterwards, whatever the kernel answers
	l.turns.Close()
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
	l.reactor.mu.Lock()
	defer l.reactor.mu.Unlock()
	for i, e := range l.events {
		l.watchers[i] = l.reactor.find(e.token)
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
			received, l.round.bytes, l.round.now = received+l.round.bytes, 0, 0
			l.round.Start(&l.reactor.workers)
			l.turns.EndRound()
		}
	}
	return received
}
