package test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestReadIdleRepeatsWhateverIsSent(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	start := time.Now()
	require.NoError(t, netpoll.SetReadIdle(c, testkit.Briefly, func(got netpoll.Connection) {
		assertSameValue(t, c, got)
		_ = netpoll.Send(got, []byte("p")) // fails once the test is over
	}))
	testkit.Expect(t, peer, "ppppp")
	assert.GreaterOrEqual(t, time.Since(start), 5*testkit.Briefly)
}

func TestReadIdleCountsFromTheLastInput(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Trial(t, func() error {
		called, start := make(chan time.Time, 1), time.Now()
		require.NoError(t, netpoll.SetReadIdle(c, 2*testkit.Moment, func(c netpoll.Connection) {
			assert.NoError(t, netpoll.SetReadIdle(c, 0, nil))
			called <- time.Now()
		}))
		time.Sleep(testkit.Moment / 2)
		sent := time.Now()
		testkit.Send(t, peer, "x")
		testkit.ExpectNext(t, c.Reader(), "x")
		inTime := time.Since(start) < 2*testkit.Moment
		at := testkit.Await(t, called)
		if !inTime {
			return testkit.ErrSpoiled
		}
		assert.GreaterOrEqual(t, at.Sub(sent), 2*testkit.Moment)
		testkit.Quiet(t, called, "a call after it was turned off")
		return nil
	})
}

func TestReadIdleWaitsWhileReadingIsPaused(t *testing.T) {
	c, peer := testkit.CheckedPair(t, netpoll.WithReadBufferLimit(1))
	testkit.Send(t, peer, "xy")
	testkit.AwaitLen(t, c, 2)
	testkit.Send(t, peer, "z")
	testkit.Eventually(t, func() bool { return netpoll.ReadStats().Paused > 0 }, "the pause")
	called := make(chan struct{}, 1)
	require.NoError(t, netpoll.SetReadIdle(c, testkit.Briefly, func(c netpoll.Connection) {
		assert.NoError(t, netpoll.SetReadIdle(c, 0, nil))
		called <- struct{}{}
	}))
	testkit.Quiet(t, called, "a call during the pause")
	testkit.ExpectNext(t, c.Reader(), "xyz")
	testkit.Await(t, called)
}

func TestReadIdleIsACallbackLikeTheOthers(t *testing.T) {
	testkit.CheckLeaks(t)
	logs := testkit.CaptureLogs(t)
	handling, openHandler := testkit.Gate(t)
	idling, openIdle := testkit.Gate(t)
	s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		return testkit.StuckOn(handling)(ctx, c)
	})
	c, peer := s.Connect(t)
	testkit.Send(t, peer, "x")
	calls := make(chan struct{}, 2)
	require.NoError(t, netpoll.SetReadIdle(c, testkit.Briefly, func(netpoll.Connection) {
		calls <- struct{}{}
		<-idling
	}))
	testkit.Await(t, calls) // though the handler is stuck
	testkit.Quiet(t, calls, "a call beside another")
	openHandler()
	require.NoError(t, c.Close())
	testkit.Quiet(t, s.Causes, "teardown during a call")
	openIdle()
	s.AwaitClose(t)
	assert.Empty(t, calls)
	assert.ErrorIs(t, netpoll.SetReadIdle(c, time.Second, func(netpoll.Connection) {}), netpoll.ErrConnClosed)

	c, _ = s.Connect(t)
	assert.Error(t, netpoll.SetReadIdle(c, -1, func(netpoll.Connection) {}))
	assert.Error(t, netpoll.SetReadIdle(c, 1, nil))
	require.NoError(t, netpoll.SetReadIdle(c, 1, func(netpoll.Connection) { panic("bad heartbeat") }))
	assert.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrPanic)
	logs.Await(t, "bad heartbeat")
}

func TestReadIdleThatIsAlwaysDueKeepsNoConnectionOpen(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, testkit.Echo)
	c, peer := s.Connect(t)
	require.NoError(t, netpoll.SetReadIdle(c, time.Millisecond, func(c netpoll.Connection) {
		_ = netpoll.Send(c, []byte("p"))
		time.Sleep(testkit.Briefly)
	}))
	testkit.Expect(t, peer, "pp")
	testkit.CloseWrite(t, peer)
	s.AwaitClose(t)
}
