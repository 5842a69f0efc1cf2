package scheduling

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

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
				for !testkit.IsOpen(over) {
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
			backend := testkit.Serve(t, testkit.StuckOn(over))
			return func() {
				c, err := netpoll.DialConnection("tcp", backend.Addr.String(), testkit.Hang)
				if assert.NoError(t, err) {
					defer c.Close()
					assert.NoError(t, testkit.FlushBytes(c, []byte("?")))
					assert.NoError(t, c.Reader().Skip(1))
				}
			}
		}},
		"burning CPU": {procs - 1, func(_ *testing.T, over <-chan struct{}) func() {
			return func() {
				for !testkit.IsOpen(over) {
					_ = testkit.Pattern(kiB)
				}
			}
		}},
	} {
		tc := tc
		trial := func(t *testing.T) error {
			over, end := testkit.Gate(t)
			defer end()
			behave := tc.behave(t, over)
			s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
				if p, _ := c.Reader().Peek(1); string(p) == "b" {
					behave()
				}
				return testkit.Echo(ctx, c)
			})
			_, bystander := s.Connect(t)
			busy := make([]net.Conn, tc.handlers)
			for i := range busy {
				_, busy[i] = s.Connect(t)
			}
			for _, peer := range busy { // all at once, so that the bystander queues behind them
				testkit.Send(t, peer, "b")
			}
			delay := timeRoundTrip(t, bystander)
			end()
			for _, peer := range busy {
				testkit.Expect(t, peer, "b")
			}
			return testkit.Within(fairDelay, delay, "the bystander's round trip")
		}
		t.Run(name, func(t *testing.T) {
			testkit.OnPollers(t, 1, procs, func() {
				testkit.TimedTrial(t, fairDelay/2, func() error { return trial(t) })
			})
		})
	}
}

func TestFloodDoesNotStarveItsPoller(t *testing.T) {
	testkit.OnPollers(t, 1, 2, func() {
		var batches atomic.Int64
		sink := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
			batches.Add(1)
			return testkit.ConsumeAll(ctx, c)
		})
		flooder, bystander := testkit.DialNet(t, sink.Addr), testkit.DialNet(t, testkit.Serve(t, testkit.Echo).Addr)
		flood := testkit.Go(func() (err error) {
			for chunk := make([]byte, miB); err == nil; {
				_, err = flooder.Write(chunk)
			}
			return err
		})
		testkit.Eventually(t, func() bool { return batches.Load() > 0 }, "the flood to begin")
		testkit.TimedTrial(t, fairDelay/2, func() error {
			before, slowest := batches.Load(), time.Duration(0)
			for i := 0; i < 10 || (batches.Load() == before && len(flood) == 0); i++ {
				slowest = max(slowest, timeRoundTrip(t, bystander))
			}
			return testkit.Within(fairDelay, slowest, "a round trip during the flood")
		})
		testkit.Quiet(t, flood, "end of the flood")
	})
}

func TestBlockedRunnerDoesNotStopItsPoller(t *testing.T) {
	testkit.OnPollers(t, 1, 2, func() {
		entered := make(chan struct{})
		gate, open := testkit.Gate(t)
		defer open()
		netpoll.SetRunner(func(_ context.Context, f func()) {
			close(entered)
			<-gate
			netpoll.SetRunner(nil)
			go f()
		})
		client := testkit.DialNet(t, testkit.Serve(t, testkit.Echo).Addr)
		testkit.Send(t, client, "held")
		testkit.Await(t, entered)

		c, peer := testkit.Pair(t, "tcp")
		testkit.Send(t, peer, "read")
		testkit.Expect(t, c, "read")
		open()
		testkit.Expect(t, client, "held")
	})
}
