package scheduling

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// onOneP runs body in a process with a single P and the given number of pollers.
func onOneP(t *testing.T, pollers int, body func()) {
	t.Helper()
	if testkit.Portable {
		t.Skip("the portable backend has no poller to schedule")
	}
	testkit.OnPollers(t, pollers, 1, body)
}

// A consumer arranges for each byte that reaches c to be consumed, and served then to be called.
type consumer func(c netpoll.Connection, served func())

func inHandler(c netpoll.Connection, served func()) {
	_ = c.SetOnRequest(func(ctx context.Context, c netpoll.Connection) error {
		defer served()
		return testkit.ConsumeAll(ctx, c)
	})
}

func inWaitingReader(c netpoll.Connection, served func()) {
	go func() {
		for c.Reader().Skip(1) == nil {
			served()
		}
	}()
}

func inNewGoroutine(c netpoll.Connection, served func()) { inHandler(c, func() { go served() }) }

// flood keeps the reactors busy until the test ends. Serving a request sends the
// next, so the load needs no goroutine of its own and never runs dry.
func flood(t *testing.T, consume consumer, served func()) {
	t.Helper()
	ln, peers := testkit.ListenNet(t, "tcp"), make([]net.Conn, 200)
	for i := range peers {
		c := testkit.Dial(t, ln.Addr())
		peer := testkit.Accept(t, ln)
		consume(c, func() {
			served()
			_, _ = peer.Write([]byte{0}) // fails once the test is over
		})
		peers[i] = peer
	}
	for _, peer := range peers {
		testkit.Send(t, peer, "x")
	}
}

// A turn is a stretch in which the reactor had the P, and the absence that followed.
type turn struct {
	requests   int
	held, away time.Duration
}

// judgeTurns floods a reactor beside a goroutine that only computes, and has judge
// look at its turns. They are measured on the clock, so a loaded machine can spoil them.
func judgeTurns(t *testing.T, consume consumer, judge func([]turn) error) {
	t.Helper()
	const settling, counted = 4, 16
	var (
		computed, stop atomic.Bool
		mu             sync.Mutex
		turns          []turn
		current        turn
		last           = time.Now()
		enough         = make(chan []turn, 1)
	)
	flood(t, consume, func() {
		mu.Lock()
		defer mu.Unlock()
		since := time.Since(last)
		if last = last.Add(since); !computed.Swap(false) {
			current.requests, current.held = current.requests+1, current.held+since
			return
		}
		current.away = since
		if turns, current = append(turns, current), (turn{}); len(turns) == settling+counted {
			enough <- turns[settling:]
		}
	})
	defer stop.Store(true)
	go func() {
		for !stop.Load() {
			computed.Store(true)
		}
	}()
	testkit.TimedTrial(t, 4*fairDelay, func() error {
		mu.Lock()
		if turns = nil; len(enough) > 0 {
			<-enough
		}
		mu.Unlock()
		return judge(testkit.Await(t, enough))
	})
}

// A reactor that gave the P up after each round, or left it to the runtime's
// queues, would serve at most 64 requests in a turn. A whole turn serves thousands.
func TestReactorUsesItsWholeTurnBesideComputing(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector shuffles the order in which goroutines run")
	}
	for name, consume := range map[string]consumer{
		"handlers": inHandler, "waiting readers": inWaitingReader, "a goroutine for each request": inNewGoroutine,
	} {
		consume := consume
		t.Run(name, func(t *testing.T) {
			onOneP(t, 1, func() {
				judgeTurns(t, consume, func(turns []turn) error {
					requests := 0
					for _, turn := range turns {
						requests += turn.requests
					}
					if each := requests / len(turns); each <= 100 {
						return fmt.Errorf("%d requests in a turn: %v", each, turns)
					}
					return nil
				})
			})
		})
	}
}

func TestFloodLeavesAComputingGoroutineItsShare(t *testing.T) {
	for name, pollers := range map[string]int{"one poller": 1, "more pollers than Ps": 3} {
		pollers := pollers
		t.Run(name, func(t *testing.T) {
			onOneP(t, pollers, func() {
				judgeTurns(t, inHandler, func(turns []turn) error {
					var held, away time.Duration
					for _, turn := range turns {
						held, away = held+turn.held, away+turn.away
					}
					// The promise is a third. The rest is room for a machine that takes the core away.
					if share := float64(away) / float64(held+away); share <= 0.22 {
						return fmt.Errorf("the computing goroutine had %.2f of the time", share)
					}
					return nil
				})
			})
		})
	}
}

// Left to the runtime, each direction of a round trip would wait 10 ms for its check on the network.
func TestFloodLeavesOtherSocketsServed(t *testing.T) {
	for name, pollers := range map[string]int{"one poller": 1, "two pollers": 2} {
		pollers := pollers
		t.Run(name, func(t *testing.T) {
			onOneP(t, pollers, func() {
				ln := testkit.ListenNet(t, "tcp")
				client := testkit.DialNet(t, ln.Addr())
				server := testkit.Accept(t, ln)
				go io.Copy(struct{ io.Writer }{server}, struct{ io.Reader }{server}) //nolint:errcheck // ends with the test
				var requests atomic.Int64
				flood(t, inHandler, func() { requests.Add(1) })
				testkit.Eventually(t, func() bool { return requests.Load() > 5000 }, "the flood to build up")

				// Requests are the clock, as they do not pass while the machine is busy elsewhere.
				// But a reactor that has been kept waiting takes a longer turn.
				testkit.TimedTrial(t, fairDelay/2, func() error {
					waits := make([]int64, 21)
					for i := range waits {
						before := requests.Load()
						testkit.RoundTrip(t, client, "p")
						waits[i] = requests.Load() - before
					}
					if slices.Sort(waits); waits[len(waits)/2] >= 1500 {
						return fmt.Errorf("requests served during a round trip: %v", waits)
					}
					return nil
				})
			})
		})
	}
}
