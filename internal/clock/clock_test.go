package clock

import (
	"math"
	"math/rand"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/paged"
)

type sleeper struct {
	mu    sync.Mutex
	alarm Alarm
	heap  *Alarms[*sleeper]
	at    Instant
	rung  chan<- *sleeper
}

func (s *sleeper) Alarm() *Alarm { return &s.alarm }

func (s *sleeper) Ring() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heap.Rung(s)
	s.rung <- s
}

func (s *sleeper) set(at Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heap.Set(s, at, Now())
}

func (s *sleeper) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heap.Stop(s)
}

func await(t *testing.T, rung <-chan *sleeper) *sleeper {
	t.Helper()
	select {
	case s := <-rung:
		return s
	case <-time.After(20 * time.Second):
		t.Fatal("no alarm rang")
		return nil
	}
}

func TestAlarmsRingOnceAndNeverEarly(t *testing.T) {
	const count = 2000
	var heap Alarms[*sleeper]
	dice, rung := rand.New(rand.NewSource(1)), make(chan *sleeper, count)
	all := make([]*sleeper, count)
	for i := range all {
		all[i] = &sleeper{heap: &heap, rung: rung}
		all[i].set(Real.After(time.Hour + time.Duration(dice.Int63n(int64(100*time.Hour)))))
	}
	due := map[*sleeper]bool{}
	for _, s := range all {
		if dice.Intn(3) == 0 {
			s.stop()
			continue
		}
		s.at, due[s] = Real.After(time.Duration(1+dice.Int63n(int64(30*time.Millisecond)))), true
		s.set(s.at)
	}
	for len(due) > 0 {
		s := await(t, rung)
		require.True(t, due[s], "rung twice, or after Stop")
		require.True(t, Real.Passed(s.at))
		delete(due, s)
	}
	heap.mu.Lock()
	defer heap.mu.Unlock()
	assert.Zero(t, heap.count)
	assert.Less(t, heap.owners.Len(), 2*paged.PageSize)
}

func TestAlarmIsNeverPutBackAndCanBeSetAgain(t *testing.T) {
	var heap Alarms[*sleeper]
	rung := make(chan *sleeper, 2)
	s := &sleeper{heap: &heap, rung: rung}
	for i := 0; i < 2; i++ {
		s.set(Real.After(5 * time.Millisecond))
		s.set(Never)
		await(t, rung)
		s.stop()
	}
}

func TestTicksCompareAcrossTheWrap(t *testing.T) {
	before := Instant(math.MaxUint32-10) << tickShift
	assert.InDelta(t, horizon, tickAfter(before.Add(horizon)).since(tickAfter(before)), 1<<tickShift)
	assert.NotZero(t, tickAfter(Instant(math.MaxUint32)<<tickShift))
}

func TestInstantsSaturate(t *testing.T) {
	assert.Equal(t, Never, Real.After(math.MaxInt64))
	assert.Zero(t, Real.After(0))
	assert.True(t, Real.Passed(Now().Add(math.MinInt64)))
	assert.False(t, Real.Passed(0))
}
