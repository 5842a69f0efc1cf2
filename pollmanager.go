package netpoll

import (
	"math/rand"
	"runtime"
	"sync"
	"sync/atomic"
)

var pollers pollManager

// A pollManager starts reactors on first use and spreads connections over them.
// Reactors never stop: one that a resize leaves out keeps its connections, and
// sleeps when they are gone.
type pollManager struct {
	random, edgeTriggered atomic.Bool

	inUse atomic.Pointer[[]*reactor] // nil until started, and after a resize
	turn  atomic.Uint32

	mu      sync.Mutex
	count   int // zero means the default, as it is at first use
	started []*reactor
}

// pick returns the reactor for a new connection.
func (m *pollManager) pick() (*reactor, error) {
	reactors, err := m.start()
	if err != nil {
		return nil, err
	}
	if m.random.Load() {
		return reactors[rand.Intn(len(reactors))], nil
	}
	return reactors[m.turn.Add(1)%uint32(len(reactors))], nil
}

// start returns the reactors in use, starting any that are missing.
func (m *pollManager) start() ([]*reactor, error) {
	if inUse := m.inUse.Load(); inUse != nil {
		return *inUse, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	count := m.count
	if count == 0 {
		// A reactor with quick handlers keeps one P busy.
		count = min(runtime.GOMAXPROCS(0), runtime.NumCPU())
	}
	for len(m.started) < count {
		r, err := newReactor()
		if err != nil {
			return nil, err
		}
		m.started = append(m.started, r)
	}
	inUse := m.started[:count]
	m.inUse.Store(&inUse)
	return inUse, nil
}

func (m *pollManager) resize(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count = count
	m.inUse.Store(nil)
}

// all returns every reactor that was ever started.
func (m *pollManager) all() []*reactor {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.started
}
