package test

import (
	"context"
	"crypto/tls"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func loopStats(t *testing.T, loop netpoll.EventLoop) netpoll.Stats {
	t.Helper()
	s, err := netpoll.ReadLoopStats(loop)
	require.NoError(t, err)
	return s
}

func awaitLoopStats(t *testing.T, loop netpoll.EventLoop, want netpoll.Stats) {
	t.Helper()
	defer func() { assert.Equal(t, want, loopStats(t, loop)) }()
	testkit.Eventually(t, func() bool { return loopStats(t, loop) == want }, "the loop's figures")
}

func walk(t *testing.T, loop netpoll.EventLoop) map[netpoll.Connection]netpoll.ConnectionStats {
	t.Helper()
	all := map[netpoll.Connection]netpoll.ConnectionStats{}
	require.NoError(t, netpoll.WalkConnections(loop, func(c netpoll.Connection, s netpoll.ConnectionStats) bool {
		_, seen := all[c] // assert.NotContains would read the live connection
		assert.False(t, seen, "visited twice")
		all[c] = s
		return true
	}))
	return all
}

func TestLoopStatsKeepLoopsApartAndAddUp(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		require.NoError(t, netpoll.SetNumLoops(3))
		one, other := testkit.ServeWatched(t, testkit.Echo), testkit.ServeWatched(t, testkit.ConsumeNothing)
		assert.Zero(t, loopStats(t, one))
		_, peer := other.Connect(t)
		testkit.Send(t, peer, "abc")
		otherStats := netpoll.Stats{Open: 1, Accepted: 1, BytesIn: 3, BufferBytes: 3}
		awaitLoopStats(t, other, otherStats)

		var want netpoll.Stats
		for round := 1; round <= 2; round++ { // the loop has no connection between the two
			var conns []netpoll.Connection
			for i := 0; i < 7; i++ {
				c, peer := one.Connect(t)
				testkit.RoundTrip(t, peer, "hello")
				conns = append(conns, c)
			}
			want.Open, want.Accepted, want.BytesIn, want.BytesOut = 7, want.Accepted+7, want.BytesIn+35, want.BytesOut+35
			addsUp := func() {
				awaitLoopStats(t, one, want)
				sum := want
				sum.Open, sum.Accepted, sum.BytesIn, sum.BufferBytes = sum.Open+1, sum.Accepted+1, sum.BytesIn+3, 3
				all := netpoll.ReadStats()
				all.BusyWorkers = 0
				assert.Equal(t, sum, all)
			}
			addsUp()
			for _, c := range conns {
				require.NoError(t, netpoll.Abort(c))
			}
			want.Open, want.Closed.Aborted = 0, want.Accepted
			addsUp()
			require.NoError(t, netpoll.SetNumLoops(5))
		}
		awaitLoopStats(t, other, otherStats)
	})
}

func TestStatsShowOutputThatIsStuck(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, nil)
	queued, _ := s.Connect(t)
	blocked, peer := s.Connect(t)
	quiet, _ := s.Connect(t)
	data := testkit.Overflow()
	require.NoError(t, netpoll.Send(queued, data))
	first, second := testkit.WriteInBackground(blocked, data), testkit.WriteInBackground(blocked, data)
	var all map[netpoll.Connection]netpoll.ConnectionStats
	testkit.Eventually(t, func() bool {
		all = walk(t, s)
		total := loopStats(t, s)
		return total.BlockedWriters == 2 && total.BytesOut+total.UnsentBytes == 2*int64(len(data)) &&
			all[blocked].BlockedWriters == 2 && all[blocked].UnsentBytes+all[queued].UnsentBytes == total.UnsentBytes
	}, "every byte of the queue and of the first write to be sent or unsent")
	assert.Positive(t, all[queued].UnsentBytes)
	assert.Positive(t, all[blocked].UnsentBytes)
	assert.Zero(t, all[queued].BlockedWriters)
	assert.Zero(t, all[quiet])
	assert.Positive(t, netpoll.ReadStats().UnsentBytes)

	read := testkit.GoRead(blocked) // a waiting reader must not keep a write's figures alive
	_, err := io.CopyN(io.Discard, peer, 2*int64(len(data)))
	require.NoError(t, err)
	require.NoError(t, testkit.Await(t, first))
	require.NoError(t, testkit.Await(t, second))
	require.NoError(t, netpoll.Send(blocked, data))
	testkit.Eventually(t, func() bool {
		return walk(t, s)[blocked] == netpoll.ConnectionStats{UnsentBytes: int64(netpoll.Unsent(blocked))}
	}, "only the queue to count")

	require.NoError(t, queued.Close())
	lingering := walk(t, s)[queued]
	assert.True(t, lingering.Closed)
	assert.Positive(t, lingering.UnsentBytes)
	require.NoError(t, netpoll.AbortAll(s))
	require.Error(t, testkit.Await(t, read))
}

func TestWalkShowsAStuckHandlerAndItsInput(t *testing.T) {
	for name, opts := range map[string][]netpoll.Option{"plain": nil, "with an idle limit": {netpoll.WithMaxIdleTime(time.Hour)}} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			gate, open := testkit.Gate(t)
			defer open()
			s := testkit.ServeWatched(t, testkit.StuckOn(gate), append(opts, netpoll.WithReadBufferLimit(4))...)
			c, peer := s.Connect(t)
			assert.Zero(t, walk(t, s)[c])

			before := time.Now()
			testkit.Send(t, peer, "a")
			testkit.Eventually(t, func() bool { return walk(t, s)[c].Running > 0 }, "the handler")
			after := time.Now()
			testkit.Send(t, peer, "bcde") // neither input nor output restarts the clock
			require.NoError(t, netpoll.Send(c, []byte(">")))
			testkit.AwaitLen(t, c, 5)
			testkit.Send(t, peer, "f")
			testkit.Eventually(t, func() bool { return walk(t, s)[c].Paused }, "the pause")
			least, got, most := time.Since(after), walk(t, s)[c], time.Since(before)
			assert.GreaterOrEqual(t, got.Running, least)
			assert.LessOrEqual(t, got.Running, most)
			assert.EqualValues(t, 5, got.BufferBytes)
			total := loopStats(t, s)
			assert.Equal(t, []int{1, 1}, []int{total.Paused, total.BusyWorkers})

			open()
			testkit.Expect(t, peer, ">abcdef")
			testkit.Eventually(t, func() bool { return walk(t, s)[c] == netpoll.ConnectionStats{} }, "all to be quiet")
		})
	}
}

func TestRunningIsForOneCallOfTheHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	// Each byte is a request. One that is slow is timed from its own start, as is the
	// next, once the calls that were timed together with a quick one are over.
	requests := "q" + strings.Repeat("s", 18) + "?"
	type reading struct{ running, most time.Duration }
	var (
		loop     = make(chan netpoll.EventLoop, 1)
		readings = make(chan reading, 1)
		lastEnd  time.Time
	)
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		request, err := c.Reader().ReadByte()
		switch request {
		case 's':
			time.Sleep(2 * time.Millisecond)
		case '?':
			readings <- reading{walk(t, <-loop)[c].Running, time.Since(lastEnd)}
		}
		lastEnd = time.Now()
		return err
	})
	loop <- s
	_, peer := s.Connect(t)
	testkit.Send(t, peer, requests)
	got := testkit.Await(t, readings)
	assert.Positive(t, got.running)
	assert.LessOrEqual(t, got.running, got.most)
}

func TestWalkStopsWhenToldAndLetsItsVisitorClose(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, nil)
	for i := 0; i < 3; i++ {
		s.Connect(t)
	}
	testkit.Pair(t, "tcp") // no loop's
	assert.Len(t, walk(t, s), 3)
	visits := 0
	require.NoError(t, netpoll.WalkConnections(s, func(c netpoll.Connection, _ netpoll.ConnectionStats) bool {
		assert.NoError(t, c.Close())
		visits++
		return visits < 2
	}))
	awaitLoopStats(t, s, netpoll.Stats{Open: 1, Accepted: 3, Closed: netpoll.CloseCounts{Local: 2}})
	require.NoError(t, netpoll.AbortAll(s))

	assert.ErrorContains(t, netpoll.WalkConnections(s, nil), "needs a function")
	assert.ErrorContains(t, netpoll.WalkConnections(nil, nil), "needs a loop from NewEventLoop")
	_, err := netpoll.ReadLoopStats(struct{ netpoll.EventLoop }{})
	assert.ErrorContains(t, err, "needs a loop from NewEventLoop")
}

func TestStatsAllocateNothingForEachConnection(t *testing.T) {
	testkit.Isolate(t, func() {
		const connections = 200
		s := testkit.ServeWatched(t, nil)
		for i := 0; i < connections; i++ {
			s.Connect(t)
		}
		visits := 0
		allocations := testing.AllocsPerRun(10, func() {
			netpoll.ReadStats()
			_, _ = netpoll.ReadLoopStats(s.EventLoop)
			_ = netpoll.WalkConnections(s.EventLoop, func(netpoll.Connection, netpoll.ConnectionStats) bool {
				visits++
				return true
			})
		})
		assert.Equal(t, 11*connections, visits)
		assert.Less(t, allocations, float64(connections/4))
		require.NoError(t, netpoll.AbortAll(s))
	})
}

func TestFailedHandshakesAreCountedAndLoggedWithinBounds(t *testing.T) {
	testkit.CheckLeaks(t)
	logs := testkit.CaptureLogs(t)
	server, client := testkit.TLSConfigs(t)
	server.NextProtos = []string{"ours"}
	s := testkit.ServeWatched(t, nil, netpoll.WithTLS(server))
	awaitFailures := func(n int64) {
		t.Helper()
		testkit.Eventually(t, func() bool { return loopStats(t, s).Closed.Error == n }, "the failure")
		assert.Equal(t, n, loopStats(t, s).FailedHandshakes)
	}
	lines := func() int { return strings.Count(logs.String(), "\n") }

	probe := testkit.DialNet(t, s.Addr)
	testkit.Eventually(t, func() bool { return loopStats(t, s).Open == 1 }, "the probe")
	assert.Empty(t, walk(t, s), "a connection that is not yet secured")
	require.NoError(t, probe.Close())
	awaitFailures(1)
	assert.Zero(t, lines(), "a health check is not logged")

	require.NoError(t, tls.Client(testkit.DialNet(t, s.Addr), client).Handshake())
	client.NextProtos = []string{"theirs\nlevel=ERROR \x1b[2J"}
	for i := 0; i < 20; i++ { // more than a line's worth
		client.NextProtos = append(client.NextProtos, strings.Repeat("x", 255))
	}
	peer := testkit.DialNet(t, s.Addr)
	require.Error(t, tls.Client(peer, client).Handshake())
	awaitFailures(2)
	logs.Await(t, `level=WARN msg="netpoll: TLS handshake failed" remote=`+peer.LocalAddr().String())
	assert.Contains(t, logs.String(), "unsupported application protocols")
	assert.Equal(t, 1, lines())
	assert.Less(t, len(logs.String()), 1000)

	began := time.Now()
	for i := 0; i < 30; i++ {
		testkit.Send(t, testkit.DialNet(t, s.Addr), "GET / HTTP/1.1\r\n\r\n")
	}
	awaitFailures(32)
	testkit.Eventually(t, func() bool { return lines() >= 10 }, "the lines that are allowed")
	assert.LessOrEqual(t, lines(), 10*(1+int(time.Since(began)/testkit.Hang)))

	testkit.DialNet(t, s.Addr)
	testkit.Eventually(t, func() bool { return loopStats(t, s).Accepted == 34 }, "one more")
	require.NoError(t, netpoll.AbortAll(s))
	require.NoError(t, s.Shutdown(testkit.Context(t)))
	assert.EqualValues(t, 32, loopStats(t, s).FailedHandshakes, "one that we end has not failed")
}

func TestADialsFailedHandshakeIsCountedAndLeftToItsCaller(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		logs := testkit.CaptureLogs(t)
		ln := testkit.ListenNet(t, "tcp")
		dialled := testkit.Go(func() error {
			_, err := netpoll.Dial(testkit.Context(t), "tcp", ln.Addr().String(), netpoll.WithTLS(nil))
			return err
		})
		peer := testkit.Accept(t, ln)
		testkit.Send(t, peer, "220 this is not TLS\r\n")
		require.Error(t, testkit.Await(t, dialled))
		assert.EqualValues(t, 1, netpoll.ReadStats().FailedHandshakes)
		assert.Empty(t, logs.String())
	})
}
