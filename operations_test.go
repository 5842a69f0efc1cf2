package netpoll_test

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const shortIdleTime = 100 * time.Millisecond

func TestMaxIdleTimeClosesASilentConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	start := time.Now()
	s := serveWatched(t, testkit.Echo, netpoll.WithMaxIdleTime(shortIdleTime))
	_, peer := s.connect(t)
	dialled, dialledPeer := testkit.Pair(t, "tcp", netpoll.WithMaxIdleTime(shortIdleTime))

	expectRest(t, peer, nil)
	require.GreaterOrEqual(t, time.Since(start), shortIdleTime)
	require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrMaxIdleTime)
	expectRest(t, dialledPeer, nil)
	require.ErrorIs(t, netpoll.CloseCause(dialled), netpoll.ErrMaxIdleTime)
}

func TestMaxIdleTimeSparesAConnectionInUse(t *testing.T) {
	inOwnProcess(t, func() {
		onSomeTry(t, "connections in use to stay open", func() bool {
			gate, finish := newGate()
			defer finish()
			s := serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
				if p, _ := c.Reader().Peek(1); string(p) == "b" {
					<-gate
				}
				return consumeAll(ctx, c)
			}, netpoll.WithMaxIdleTime(shortIdleTime))
			_, receiving := s.connect(t)
			sending, _ := s.connect(t)
			_, busy := s.connect(t)

			// A write fails only if the trial has.
			_, _ = busy.Write([]byte("b"))
			for i := 0; i < 30; i++ {
				_, _ = receiving.Write([]byte("x"))
				_, _ = sending.Write([]byte("x"))
				time.Sleep(shortIdleTime / 10)
			}
			spared := len(s.causes) == 0
			finished := time.Now()
			finish()
			testkit.ExpectClosed(t, busy)
			spared = spared && time.Since(finished) >= shortIdleTime
			for i := 0; i < 3; i++ {
				require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrMaxIdleTime)
			}
			return spared
		})
	})
}

func TestMaxConnectionsPausesAccepting(t *testing.T) {
	testkit.CheckLeaks(t)
	s := serveWatched(t, testkit.Echo, netpoll.WithMaxConnections(2))
	_, oldest := s.connect(t)
	_, newest := s.connect(t)
	second := testkit.Listen(t, "tcp") // the limit is the loop's, not a listener's
	alsoServe(s.Server, second)

	for _, addr := range []net.Addr{s.Addr, second.Addr(), s.Addr} {
		waiting := testkit.DialNet(t, addr)
		testkit.Send(t, waiting, "queued")
		testkit.Quiet(t, s.opened, "connection past the limit")
		testkit.RoundTrip(t, newest, "still served")

		require.NoError(t, oldest.Close())
		testkit.Await(t, s.opened)
		testkit.Expect(t, waiting, "queued")
		oldest, newest = newest, waiting
	}
	require.NoError(t, s.Shutdown(testkit.Context(t)), "Shutdown at the limit")
}

func TestStatsFollowAConnection(t *testing.T) {
	inOwnProcess(t, func() {
		await := func(what string, holds func(netpoll.Stats) bool) {
			t.Helper()
			testkit.Eventually(t, func() bool { return holds(netpoll.ReadStats()) }, what)
		}
		require.Zero(t, netpoll.ReadStats())
		gate, open := newGate()
		defer open()
		s := serveWatched(t, stuckOn(gate))
		_, peer := s.connect(t)
		await("one accepted", func(s netpoll.Stats) bool { return s.Open == 1 && s.Accepted == 1 })

		data := testkit.Pattern(2 * miB)
		writeInBackground(peer, data)
		await("one paused and busy", func(s netpoll.Stats) bool { return s.Paused == 1 && s.BusyWorkers == 1 })
		await("its buffer", func(s netpoll.Stats) bool { return s.BufferBytes >= miB && s.BytesIn >= miB && s.BytesOut == 0 })

		open()
		testkit.Expect(t, peer, data)
		require.NoError(t, peer.Close())
		want := netpoll.Stats{Accepted: 1, BytesIn: 2 * miB, BytesOut: 2 * miB, Closed: netpoll.CloseCounts{Peer: 1}}
		await("only totals", func(s netpoll.Stats) bool { return s == want })

		c := sendingPair(t, data)
		await("one dialled and paused", func(s netpoll.Stats) bool { return s.Open == 1 && s.Paused == 1 && s.Accepted == 1 })
		require.NoError(t, c.Close())
		await("none left", func(s netpoll.Stats) bool { return s.Open == 0 && s.Paused == 0 && s.BufferBytes == 0 })
	})
}

func TestCloseCausesAreToldAndCounted(t *testing.T) {
	type ending = func(*testing.T, *watchedServer, netpoll.Connection, net.Conn)
	send := func(data string) ending {
		return func(t *testing.T, _ *watchedServer, _ netpoll.Connection, peer net.Conn) { testkit.Send(t, peer, data) }
	}
	var want netpoll.CloseCounts
	cases := []struct {
		name    string
		opts    []netpoll.Option
		end     ending
		causes  []error
		counter *int64
	}{
		{"Close", nil, func(t *testing.T, _ *watchedServer, c netpoll.Connection, _ net.Conn) {
			require.NoError(t, netpoll.CloseCause(c), "while open")
			require.NoError(t, c.Close())
		}, []error{netpoll.ErrConnClosed, net.ErrClosed}, &want.Local},
		{"FIN", nil, func(t *testing.T, _ *watchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.CloseWrite(t, peer)
		}, []error{io.EOF}, &want.Peer},
		{"reset", nil, func(t *testing.T, _ *watchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.RoundTrip(t, peer, "x")
			testkit.Reset(t, peer)
		}, []error{socketErrno(syscall.ECONNRESET, 10054)}, &want.Error},
		{"Shutdown", nil, func(t *testing.T, s *watchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.RoundTrip(t, peer, "x")
			beginShutdown(t, s.Server)
		}, []error{netpoll.ErrShutdown}, &want.Shutdown},
		{"panic", nil, send("!"), []error{netpoll.ErrPanic}, &want.Panic},
		{
			"idle", []netpoll.Option{netpoll.WithMaxIdleTime(testkit.Moment)},
			send(""), []error{netpoll.ErrMaxIdleTime}, &want.Idle,
		},
		{
			"long frame", []netpoll.Option{byLine, netpoll.WithMaxMessageSize(4)},
			send("12345"), []error{netpoll.ErrMessageTooLarge}, &want.Limit,
		},
		{
			"slow frame", []netpoll.Option{byLine, netpoll.WithReadTimeout(testkit.Moment)},
			send("1"), []error{netpoll.ErrReadTimeout}, &want.Error,
		},
		{
			"bad frame", []netpoll.Option{netpoll.WithFramer(netpoll.LengthField{Width: 1, Adjust: -2})},
			send("\x00"), []error{netpoll.ErrBadFrame}, &want.Error,
		},
	}
	inOwnProcess(t, func() {
		testkit.CaptureLogs(t)
		for _, tc := range cases {
			s := serveWatched(t, panicOnBang, tc.opts...)
			c, peer := s.connect(t)
			tc.end(t, s, c, peer)
			cause := testkit.Await(t, s.causes)
			for _, target := range tc.causes {
				assert.ErrorIs(t, cause, target, tc.name)
			}
			require.NoError(t, c.Close())
			assert.Equal(t, cause, netpoll.CloseCause(c), "%s: the first cause stays", tc.name)
			require.NoError(t, s.Shutdown(testkit.Context(t)))
			*tc.counter++
			require.Equal(t, want, netpoll.ReadStats().Closed, tc.name)
		}
	})
}

// panicOnBang echoes, unless the input starts with "!".
func panicOnBang(ctx context.Context, c netpoll.Connection) error {
	if p, _ := c.Reader().Peek(1); string(p) == "!" {
		panic("bang")
	}
	return testkit.Echo(ctx, c)
}

func TestLogsGoToASlogLogger(t *testing.T) {
	t.Parallel()
	output := testkit.Isolate(t, func() {
		r, w := io.Pipe()
		logger := slog.New(slog.NewJSONHandler(w, nil)).With("service", "mine")
		require.NoError(t, netpoll.Configure(netpoll.Config{EdgeTriggered: testkit.Edge, Logger: logger}))
		testkit.Send(t, testkit.DialNet(t, testkit.Serve(t, panicOnBang).Addr), "!")

		var record struct{ Level, Service, Stack string }
		require.NoError(t, testkit.Await(t, testkit.Go(func() error { return json.NewDecoder(r).Decode(&record) })))
		assert.Equal(t, "ERROR", record.Level)
		assert.Equal(t, "mine", record.Service)
		assert.Contains(t, record.Stack, "panicOnBang")
	})
	require.NotContains(t, output, "bang", "nothing goes to stderr as well")
}
