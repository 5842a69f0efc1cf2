//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"runtime"
	"time"

	"github.com/netpoll/netpoll/internal/logging"
)

// Each backend defines a poller with these methods. It reports readiness and
// nothing more: it never reads, writes or closes a socket.
var _ interface {
	// watch changes what fd is watched for, from any goroutine. Wanting nothing
	// removes it. A condition that already holds is reported, in either mode.
	watch(fd int, t token, was, want readiness) error
	// poll returns the events that are ready, after waiting for one if told to.
	// It may return none, and the result is valid until the next call.
	poll(wait bool) ([]event, error)
	// yield lets other goroutines run.
	yield()
	// stir hurries a waiting poll along if events are ready, from any goroutine.
	stir()
} = (*poller)(nil)

type event struct {
	token token
	what  readiness
}

const (
	// A round is kept small enough for its blocks to be handled, and reused,
	// while they are still in cache.
	eventsPerRound = 64
	bytesPerRound  = 256 << 10

	// spinTime is how long a reactor polls for the next message of a lively
	// exchange before it sleeps. Sleeping and waking cost about as much.
	spinTime = 50 * time.Microsecond
)

func newReactor() (*reactor, error) {
	p, err := newPoller()
	if err != nil {
		return nil, err
	}
	r := &reactor{poller: p}
	r.workers.OnIdle = p.stir
	go r.run()
	return r, nil
}

// run is the event loop.
func (r *reactor) run() {
	var (
		watchers [eventsPerRound]watcher
		round    batch
		pace     pace
	)
	for {
		events := r.nextEvents(&pace)
		r.mu.Lock()
		for i, e := range events {
			if s := r.slot(e.token.slot); s.generation == e.token.generation {
				watchers[i] = s.watcher
			}
		}
		r.mu.Unlock()

		for i, e := range events {
			if watchers[i] != nil {
				watchers[i].handle(e.what, &round)
				watchers[i] = nil
			}
			if last := i == len(events)-1; last || round.bytes >= bytesPerRound {
				pace.observe(events, round.bytes)
				r.workers.Submit(round.tasks...)
				clear(round.tasks)
				round = batch{tasks: round.tasks[:0]}
				r.poller.yield()
			}
		}
	}
}

func (r *reactor) nextEvents(pace *pace) []event {
	idleSince := now()
	for {
		spin := pace.lively() && now() < idleSince.add(spinTime)
		events, err := r.poller.poll(!spin)
		switch {
		case err != nil:
			logging.Logger().Error("netpoll: polling failed", "error", err)
			time.Sleep(100 * time.Millisecond)
		case len(events) > 0:
			if now() > idleSince.add(spinTime) {
				pace.streak = 0
			}
			return events
		case spin:
			runtime.Gosched()
		}
	}
}

// A pace recognises one connection exchanging small messages in quick turns: the
// only traffic for which polling without sleep gains more than it costs.
type pace struct {
	last   token
	streak int
}

func (p *pace) lively() bool { return p.streak >= 4 }

func (p *pace) observe(events []event, bytes int) {
	if len(events) == 1 && events[0].token == p.last && bytes > 0 && bytes <= smallRead {
		p.streak = min(p.streak+1, 4)
	} else {
		p.last, p.streak = events[0].token, 0
	}
}
