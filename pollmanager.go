package netpoll

import (
	"math/rand"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
	"github.com/netpoll/netpoll/internal/clock"
)

var pollers pollManager

// stopDelay is how long the pollers outlast their last user. It spares a client that
// dials again the cost of starting them, and is well within the 400 ms that goleak waits.
const stopDelay = 100 * time.Millisecond

// A pollManager spreads connections over the reactors. It starts their pollers on
// use, and stops them once nothing is open. They all stop together, so that a server
// never needs new descriptors in order to watch a connection that it has accepted.
//
// The reactors themselves stay, and keep their statistics. One that a resize leaves
// out also keeps its connections.
type pollManager struct {
	random, edgeTriggered atomic.Bool

	inUse atomic.Pointer[[]*reactor] // nil while any of their pollers may be stopped
	turn  atomic.Uint32

	mu       sync.Mutex // may be taken under a reactor's or a connection's lock
	count    int        // zero means the default, as it is when the pollers start
	reactors []*reactor
	holds    int
	stopAt   clock.Instant // zero unless the pollers are running unused
	timerSet bool          // it is left running while they are held, so that dialling again costs no timer operation
}

// pick returns the reactor for a new connection.
func (m *pollManager) pick() (*reactor, error) {
	if bubble.Inside() {
		return newBubbleReactor(), nil
	}
	reactors, err := m.start()
	if err != nil {
		return nil, err
	}
	if m.random.Load() {
		return reactors[rand.Intn(len(reactors))], nil
	}
	return reactors[m.turn.Add(1)%uint32(len(reactors))], nil
}

// start returns the reactors in use, with their pollers running. Unless a hold
// follows, those stop again.
func (m *pollManager) start() ([]*reactor, error) {
	if inUse := m.inUse.Load(); inUse != nil {
		return *inUse, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.stopLater()
	return m.startLocked()
}

// startAhead starts the pollers, and keeps them for their next user.
func (m *pollManager) startAhead() error {
	if bubble.Inside() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopAt = 0
	_, err := m.startLocked()
	return err
}

func (m *pollManager) startLocked() ([]*reactor, error) {
	count := m.count
	if count == 0 {
		// A reactor with quick handlers keeps one P busy.
		count = min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	}
	for len(m.reactors) < count {
		m.reactors = append(m.reactors, newReactor(&ledger{index: len(m.reactors) + 1}))
	}
	inUse := m.reactors[:count]
	for _, r := range inUse {
		if err := r.poller.start(); err != nil {
			return nil, err
		}
	}
	m.inUse.Store(&inUse)
	return inUse, nil
}

// hold keeps the pollers from stopping until release.
func (m *pollManager) hold() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holds, m.stopAt = m.holds+1, 0
}

func (m *pollManager) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holds--
	m.stopLater()
}

// stopLater has the pollers stopped after stopDelay, unless they are held by then. The caller holds mu.
func (m *pollManager) stopLater() {
	if m.holds > 0 {
		return
	}
	if bubble.Inside() {
		bubble.Outside(m.stopLater)
		return
	}
	if m.stopAt = clock.Real.After(stopDelay); !m.timerSet {
		m.timerSet = true
		time.AfterFunc(stopDelay, m.stopIfDue)
	}
}

func (m *pollManager) stopIfDue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if left := m.stopAt.Sub(clock.Now()); left > 0 {
		time.AfterFunc(left, m.stopIfDue)
		return
	}
	if m.timerSet = false; m.stopAt == 0 {
		return
	}
	m.stopAt = 0
	m.inUse.Store(nil)
	for _, r := range m.reactors {
		if r.poller.stop() != nil { // the kernel is short of memory
			m.stopLater()
		}
	}
}

func (m *pollManager) resize(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count = count
	m.inUse.Store(nil)
}

// all returns every shared reactor that was ever used, and one that stands for those of bubbles.
func (m *pollManager) all() []*reactor {
	m.mu.Lock()
	defer m.mu.Unlock()
	return append(slices.Clip(m.reactors), &bubbles)
}
