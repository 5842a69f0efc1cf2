//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"net"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/sched"
)

// An arrivalWatch waits for a listener's next client on one of our pollers. In the
// runtime's poller, accepting would not share the reactor's turn, and in a busy
// process each new connection would wait for the other goroutines twice.
type arrivalWatch struct {
	mu      sync.Mutex
	changed sched.Cond
	fd      int      // readable when the listener is; it must stay open until close
	reactor *reactor // nil until the first wait
	token   token
	arrived bool
	closed  bool

	timer    *time.Timer
	timerSet bool // it is never put back, which would cost each wait a timer operation
}

func newArrivalWatch(fd int) *arrivalWatch {
	w := &arrivalWatch{fd: fd}
	w.changed.Init(&w.mu)
	return w
}

// wait returns nil once a client may have come since it last returned, and
// errWouldBlock if none has by the time limit, which may be zero for none.
func (w *arrivalWatch) wait(limit instant) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; !w.closed; w.changed.Wait() {
		switch err := w.enrol(); {
		case err != nil:
			return err
		case w.arrived:
			w.arrived = false
			return nil
		case limit.passed():
			return errWouldBlock
		case limit != 0 && !w.timerSet:
			w.timer, w.timerSet = time.AfterFunc(time.Duration(limit-now()), w.onTimer), true
		}
	}
	return net.ErrClosed
}

func (w *arrivalWatch) enrol() error {
	if w.reactor != nil {
		return nil
	}
	r, err := pollers.pick()
	if err != nil {
		return err
	}
	r.add(w, &w.token)
	// By edge, as clients stay in the backlog while nobody is accepting.
	if err := r.poller.watch(w.fd, w.token, 0, readable|onEdge); err != nil {
		r.remove(w.token)
		return err
	}
	w.reactor = r
	return nil
}

func (w *arrivalWatch) handle(_ readiness, b *batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrived = true
	w.changed.Broadcast()
	b.Follow(&w.changed)
}

func (w *arrivalWatch) onTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timerSet = false
	w.changed.Broadcast()
}

func (w *arrivalWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reactor != nil {
		_ = w.reactor.poller.watch(w.fd, w.token, readable|onEdge, 0) // fails only if it is not watched
		w.reactor.remove(w.token)
	}
	if w.timerSet {
		w.timer.Stop()
	}
	w.closed = true
	w.changed.Broadcast()
}
