package sched

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/worker"
)

func TestTurnFollowsTheAbsenceBeforeIt(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	defer reactors.Store(reactors.Load())
	const s = time.Second
	for name, tc := range map[string]struct {
		reactors         int64
		away, byReactors time.Duration
		want             time.Duration
	}{
		"a computing goroutine":  {2, 20 * time.Millisecond, 0, 40 * time.Millisecond},
		"many of them":           {2, s, 0, longestTurn},
		"only other reactors":    {2, s, 4 * s, shortestTurn},
		"two reactors for one P": {4, 20 * time.Millisecond, 0, 20 * time.Millisecond},
	} {
		reactors.Store(tc.reactors)
		var turns Turns
		turns.beginAt(moment{}, moment{clock.Instant(tc.away), tc.byReactors})
		assert.Equal(t, tc.want, turns.left, name)
	}
}

// A silence is a Poller that never has events, and counts how often it is asked.
type silence struct{ polls int }

func (s *silence) Poll(time.Duration) bool { s.polls++; return false }
func (*silence) Rouse()                    {}

func TestSpinningNeedsALoneConnectionAndBacksOff(t *testing.T) {
	spins := func(lone bool) (n int) {
		var s spinner
		for i := 0; i < 10*mostProof; i++ {
			var p silence
			if s.poll(&p, lone); p.polls > 0 {
				n++
			}
			assert.False(t, s.spun, "a spinner that finds nothing, or has backed off, earns no longer turn")
		}
		return n
	}
	assert.Zero(t, spins(false))
	assert.InDelta(t, 17, spins(true), 5)
}

type taskFunc func()

func (f taskFunc) Run() { f() }

func TestRoundWaitsForWorkToBeginAndNotToEnd(t *testing.T) {
	var (
		round   Round
		workers worker.Pool
		mu      sync.Mutex
		cond    Cond
		resumed atomic.Bool
		ended   sync.WaitGroup
		gate    = make(chan struct{})
		parked  = make(chan struct{})
	)
	block := taskFunc(func() {
		<-gate
		ended.Done()
	})
	ended.Add(4)
	cond.Init(&mu)
	go func() {
		mu.Lock()
		close(parked)
		cond.Wait()
		resumed.Store(true)
		mu.Unlock()
		block()
	}()
	<-parked
	mu.Lock()
	round.Follow(&cond)
	require.False(t, round.Woke(), "followed a goroutine that nothing has woken")
	cond.Broadcast()
	round.Follow(&cond)
	require.True(t, round.Woke())
	mu.Unlock()

	round.Tasks = append(round.Tasks, block, block, block)
	round.Start(&workers)
	mu.Lock()
	assert.True(t, resumed.Load())
	mu.Unlock()
	assert.Equal(t, 3, workers.Busy())
	assert.Empty(t, round.Tasks)
	close(gate)
	ended.Wait()
}
