package netpoll_test

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestHandlerThatConsumesNothingWaitsForMore(t *testing.T) {
	testkit.CheckLeaks(t)
	var calls atomic.Int64
	seen := make(chan int, 2)
	s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
		if calls.Add(1) <= int64(cap(seen)) {
			seen <- c.Reader().Len()
		}
		return nil
	})
	_, peer := s.connect(t)
	for n := 1; n <= cap(seen); n++ {
		testkit.Send(t, peer, "x")
		require.Equal(t, n, testkit.Await(t, seen))
		time.Sleep(testkit.Moment)
		require.EqualValues(t, n, calls.Load())
	}
}

func TestFINOnAPartialFrameCloses(t *testing.T) {
	testkit.CheckLeaks(t)
	for _, s := range []*watchedServer{serveWatched(t, consumeNothing), serveWatched(t, echoOneFrame, byLine)} {
		_, peer := s.connect(t)
		testkit.Send(t, peer, "half a li")
		testkit.CloseWrite(t, peer)
		require.ErrorIs(t, testkit.Await(t, s.causes), io.EOF)
		expectRest(t, peer, nil)
	}
}

// withOnePoller runs body in a process whose connections all share a poller.
func withOnePoller(t *testing.T, procs int, body func()) {
	t.Helper()
	t.Parallel()
	testkit.Isolate(t, func() {
		runtime.GOMAXPROCS(procs)
		require.NoError(t, netpoll.SetNumLoops(1))
		testkit.CheckLeaks(t)
		body()
	})
}

const fairDelay = 50 * time.Millisecond

func timeRoundTrip(t *testing.T, c net.Conn) time.Duration {
	t.Helper()
	start := time.Now()
	testkit.RoundTrip(t, c, "p")
	return time.Since(start)
}

func TestBusyHandlersDoNotDelayOthers(t *testing.T) {
	const procs = 2
	// Each behaviour lasts until the trial is over.
	for name, tc := range map[string]struct {
		handlers int
		behave   func(t *testing.T, over <-chan struct{}) func()
	}{
		"sleeping": {32, func(_ *testing.T, over <-chan struct{}) func() {
			return func() {
				for !isOver(over) {
					time.Sleep(fairDelay)
				}
			}
		}},
		"waiting on a lock": {32, func(_ *testing.T, over <-chan struct{}) func() {
			var mu sync.Mutex
			return func() {
				mu.Lock()
				defer mu.Unlock()
				<-over
			}
		}},
		"making a nested call": {32, func(t *testing.T, over <-chan struct{}) func() {
			backend := testkit.Serve(t, stuckOn(over))
			return func() {
				c, err := netpoll.DialConnection("tcp", backend.Addr.String(), testkit.Hang)
				if assert.NoError(t, err) {
					defer c.Close()
					assert.NoError(t, flushBytes(c, []byte("?")))
					assert.NoError(t, c.Reader().Skip(1))
				}
			}
		}},
		"burning CPU": {procs - 1, func(_ *testing.T, over <-chan struct{}) func() {
			return func() {
				for !isOver(over) {
					_ = testkit.Pattern(kiB)
				}
			}
		}},
	} {
		tc := tc
		trial := func(t *testing.T) bool {
			over, end := newGate()
			defer end()
			behave := tc.behave(t, over)
			s := serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
				if p, _ := c.Reader().Peek(1); string(p) == "b" {
					behave()
				}
				return testkit.Echo(ctx, c)
			})
			_, bystander := s.connect(t)
			busy := make([]net.Conn, tc.handlers)
			for i := range busy {
				_, busy[i] = s.connect(t)
			}
			for _, peer := range busy { // all at once, so that the bystander queues behind them
				testkit.Send(t, peer, "b")
			}
			delay := timeRoundTrip(t, bystander)
			end()
			for _, peer := range busy {
				testkit.Expect(t, peer, "b")
			}
			return delay < fairDelay
		}
		t.Run(name, func(t *testing.T) {
			withOnePoller(t, procs, func() {
				onSomeTry(t, "a prompt reply", func() bool { return trial(t) })
			})
		})
	}
}

func isOver(gate <-chan struct{}) bool {
	select {
	case <-gate:
		return true
	default:
		return false
	}
}

func TestFloodDoesNotStarveItsPoller(t *testing.T) {
	withOnePoller(t, 2, func() {
		var batches atomic.Int64
		sink := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
			batches.Add(1)
			return consumeAll(ctx, c)
		})
		flooder, bystander := testkit.DialNet(t, sink.Addr), testkit.DialNet(t, testkit.Serve(t, testkit.Echo).Addr)
		flood := testkit.Go(func() (err error) {
			for chunk := make([]byte, miB); err == nil; {
				_, err = flooder.Write(chunk)
			}
			return err
		})
		onSomeTry(t, "ten prompt replies in a row during the flood", func() bool {
			before, slowest := batches.Load(), time.Duration(0)
			for i := 0; i < 10; i++ {
				slowest = max(slowest, timeRoundTrip(t, bystander))
			}
			return slowest < fairDelay && before > 0 && batches.Load() > before
		})
		testkit.Quiet(t, flood, "end of the flood")
	})
}
