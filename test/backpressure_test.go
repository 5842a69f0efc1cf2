package test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// overshoot is how far the last read before a pause may go past the limit.
const overshoot = 512 * kiB

// expectPauseAt checks that c, whose peer has more to send, stops reading at limit.
func expectPauseAt(t *testing.T, c netpoll.Connection, limit int) {
	t.Helper()
	testkit.AwaitBuffered(t, c, limit)
	time.Sleep(testkit.Moment)
	require.Less(t, c.Reader().Len(), limit+overshoot)
}

func TestReadingPausesAndResumes(t *testing.T) {
	data := testkit.Pattern(4 * miB)
	for name, tc := range map[string]struct {
		limit int
		opts  []netpoll.Option
	}{
		"default limit": {limit: miB},
		"lower limit":   {16 * kiB, []netpoll.Option{netpoll.WithReadBufferLimit(16 * kiB)}},
		"higher limit":  {2 * miB, []netpoll.Option{netpoll.WithReadBufferLimit(2 * miB)}},
	} {
		tc := tc
		t.Run(name+"/stuck handler", func(t *testing.T) {
			testkit.CheckLeaks(t)
			gate, open := testkit.Gate(t)
			defer open()
			c, peer := testkit.ServeWatched(t, testkit.StuckOn(gate), tc.opts...).Connect(t)
			testkit.WriteInBackground(peer, data)
			expectPauseAt(t, c, tc.limit)
			open()
			testkit.Expect(t, peer, data)
		})
		t.Run(name+"/dialled", func(t *testing.T) {
			testkit.CheckLeaks(t)
			c := testkit.SendingPair(t, data, tc.opts...)
			expectPauseAt(t, c, tc.limit)
			skipped := c.Reader().Len()
			require.NoError(t, c.Reader().Skip(skipped)) // resumes without a Release
			testkit.AwaitBuffered(t, c, 1)
			testkit.Expect(t, c, data[skipped:])
		})
	}
}

func TestSlowHandlerSlowsTheSender(t *testing.T) {
	testkit.CheckLeaks(t)
	most, total := 0, 0
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		time.Sleep(time.Millisecond)
		r := c.Reader()
		n := min(r.Len(), 128*kiB)
		most, total = max(most, r.Len()), total+n
		assert.NoError(t, r.Skip(n))
		return r.Release()
	})
	sendAndHangUp(t, testkit.DialNet(t, s.Addr), make([]byte, 8*miB))
	s.AwaitClose(t)
	assert.Equal(t, 8*miB, total)
	assert.Less(t, most, miB+overshoot)
}

// waitingReads are the calls that wait for n bytes.
var waitingReads = map[string]func(r netpoll.Reader, n int) error{
	"Next": func(r netpoll.Reader, n int) error { _, err := r.Next(n); return err },
	"Peek": func(r netpoll.Reader, n int) error { _, err := r.Peek(n); return err },
	"Skip": netpoll.Reader.Skip,
}

func eachWaitingRead(t *testing.T, test func(t *testing.T, read func(netpoll.Connection, int) <-chan error)) {
	for name, call := range waitingReads {
		call := call
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			test(t, func(c netpoll.Connection, n int) <-chan error {
				return testkit.Go(func() error { return call(c.Reader(), n) })
			})
		})
	}
}

func TestWaitingReadLiftsThePause(t *testing.T) {
	const n = 3 * miB
	eachWaitingRead(t, func(t *testing.T, read func(netpoll.Connection, int) <-chan error) {
		c := testkit.SendingPair(t, make([]byte, 4*n))
		expectPauseAt(t, c, miB)
		require.NoError(t, testkit.Await(t, read(c, n)))
		time.Sleep(testkit.Moment)
		require.Less(t, c.Reader().Len(), n+overshoot, "lifted no further than n")
	})
}

func TestMemoryGrowsOnlyAsBytesArrive(t *testing.T) {
	eachWaitingRead(t, func(t *testing.T, read func(netpoll.Connection, int) <-chan error) {
		c, peer := testkit.Pair(t, "tcp")
		require.Less(t, testkit.AllocatedBy(func() {
			done := read(c, giB)
			testkit.Quiet(t, done, "end of the read")
			testkit.Send(t, peer, "the start of 1 GiB")
			testkit.AwaitBuffered(t, c, 1)
		}), int64(miB))
	})
}

func TestReadPastTheMessageLimitFailsAtOnce(t *testing.T) {
	eachWaitingRead(t, func(t *testing.T, read func(netpoll.Connection, int) <-chan error) {
		for limit, opts := range map[int][]netpoll.Option{giB: nil, 1000: {netpoll.WithMaxMessageSize(1000)}} {
			c := testkit.SendingPair(t, []byte("kept"), opts...)
			testkit.AwaitBuffered(t, c, len("kept"))
			requireTooLarge(t, testkit.Await(t, read(c, limit+1)), limit)
			testkit.Expect(t, c, "kept")
		}
	})
}

func requireTooLarge(t *testing.T, err error, limit int) {
	t.Helper()
	require.ErrorIs(t, err, netpoll.ErrMessageTooLarge)
	require.ErrorContains(t, err, strconv.Itoa(limit))
}

func TestOpenEndedReadsStopAtTheMessageLimit(t *testing.T) {
	// Each server answers a line with "ok".
	servers := map[string]func(*testing.T, ...netpoll.Option) (s *testkit.WatchedServer, failure <-chan error){
		"Until": func(t *testing.T, opts ...netpoll.Option) (*testkit.WatchedServer, <-chan error) {
			failure := make(chan error, 1)
			return testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
				if _, err := c.Reader().Until('\n'); err != nil {
					failure <- err
					return c.Close()
				}
				return testkit.FlushBytes(c, []byte("ok"))
			}, opts...), failure
		},
		"a framer": func(t *testing.T, opts ...netpoll.Option) (*testkit.WatchedServer, <-chan error) {
			s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
				assert.NoError(t, c.Reader().Skip(netpoll.FrameSize(c)))
				return testkit.FlushBytes(c, []byte("ok"))
			}, append(opts, testkit.ByLine)...)
			return s, s.Causes
		},
		"a handler that leaves its input": func(t *testing.T, opts ...netpoll.Option) (*testkit.WatchedServer, <-chan error) {
			s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
				p, err := c.Reader().Peek(c.Reader().Len())
				if err != nil || p[len(p)-1] != '\n' {
					return err
				}
				assert.NoError(t, c.Reader().Skip(len(p)))
				return testkit.FlushBytes(c, []byte("ok"))
			}, opts...)
			return s, s.Causes
		},
	}
	for name, serve := range servers {
		for limit, opts := range map[int][]netpoll.Option{64 * miB: nil, 3 * miB: {netpoll.WithMaxMessageSize(3 * miB)}} {
			serve, limit, opts := serve, limit, opts
			t.Run(name+"/"+strconv.Itoa(limit), func(t *testing.T) {
				testkit.CheckLeaks(t)
				s, failure := serve(t, opts...)
				peer := testkit.DialNet(t, s.Addr)
				testkit.Send(t, peer, append(make([]byte, 3*miB-1), '\n'))
				testkit.Expect(t, peer, "ok")
				testkit.WriteInBackground(peer, make([]byte, limit+1))
				requireTooLarge(t, testkit.Await(t, failure), limit)
			})
		}
	}
}

func TestLimitsCountPlainText(t *testing.T) {
	testkit.CheckLeaks(t)
	const limit = 4 * kiB
	gate, open := testkit.Gate(t)
	defer open()
	serverTLS, clientTLS := testkit.TLSConfigs(t)
	s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		<-gate
		return testkit.EchoOneFrame(ctx, c)
	}, testkit.ByLine, netpoll.WithTLS(serverTLS), netpoll.WithMaxMessageSize(limit), netpoll.WithReadBufferLimit(limit))
	peer := tls.Client(testkit.DialNet(t, s.Addr), clientTLS)

	line := append(make([]byte, limit-1), '\n')
	for i := 0; i < limit; i += 8 {
		testkit.Send(t, peer, line[i:i+8]) // each record is several times its plain text
	}
	more := bytes.Repeat(line, 2*overshoot/limit)
	sent := testkit.WriteInBackground(peer, more)
	expectPauseAt(t, testkit.Await(t, s.Opened), limit)
	open()
	testkit.Expect(t, peer, append(line, more...))
	require.NoError(t, testkit.Await(t, sent))

	testkit.WriteInBackground(peer, append([]byte{0}, line...))
	requireTooLarge(t, testkit.Await(t, s.Causes), limit)
}

func TestBlockedFlushLiftsThePauseWhenDialled(t *testing.T) {
	const messageLimit = 3 * miB
	data := make([]byte, testkit.PastKernelBuffers)
	dialled := func(t *testing.T) (netpoll.Connection, net.Conn) {
		return testkit.Pair(t, "tcp", netpoll.WithMaxMessageSize(messageLimit))
	}
	accepted := func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "tcp") }
	flush := func(c netpoll.Connection) { go testkit.FlushBytes(c, data) } //nolint:errcheck // ends when the test closes c
	write := func(c netpoll.Connection) { testkit.WriteInBackground(c, data) }

	for name, tc := range map[string]struct {
		pair    func(*testing.T) (netpoll.Connection, net.Conn)
		send    func(netpoll.Connection)
		pauseAt int
	}{
		"dialled Flush":  {dialled, flush, messageLimit},
		"dialled Write":  {dialled, write, miB},
		"accepted Flush": {accepted, flush, miB},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := tc.pair(t)
			testkit.WriteInBackground(peer, data)
			testkit.AwaitBuffered(t, c, miB)
			tc.send(c)
			expectPauseAt(t, c, tc.pauseAt)
		})
	}
}

func TestClientThatSendsBeforeItReadsDoesNotDeadlock(t *testing.T) {
	testkit.CheckLeaks(t)
	c := testkit.Dial(t, testkit.ServeOn(t, testkit.Listen(t, "unix"), testkit.Echo).Addr)
	data := testkit.Pattern(8 * miB)
	require.NoError(t, testkit.Await(t, testkit.Go(func() error { return testkit.FlushBytes(c, data) })))
	testkit.Expect(t, c, data)
}

func TestReadsStayLargeAtTheMessageLimit(t *testing.T) {
	const frame, consumed = 32, 512 * kiB
	for name, limit := range map[string]int{"at the read limit": miB, "below the read limit": 64 * kiB} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			data := testkit.Pattern(4 * miB)
			c := testkit.SendingPair(t, data, netpoll.WithMaxMessageSize(limit))
			testkit.AwaitLen(t, c, limit)

			r, refills := c.Reader(), 0
			for at := 0; at < consumed; at += frame {
				before := r.Len()
				testkit.ExpectNext(t, r, data[at:at+frame])
				after := r.Len()
				if after > before-frame {
					refills++
				}
				require.LessOrEqual(t, after, limit)
			}
			require.Less(t, refills, consumed/(2*kiB), "reads for %d frames", consumed/frame)
			testkit.ExpectNext(t, r, data[consumed:][:limit]) // a reader who waits is given all that the limit allows
		})
	}
}

func TestPromptFlushLeavesReadingPaused(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.TimedTrial(t, testkit.Moment/2, func() error {
		c, peer := testkit.Pair(t, "tcp")
		defer peer.Close()
		defer c.Close()
		testkit.WriteInBackground(peer, testkit.Overflow())
		expectPauseAt(t, c, miB)
		before := c.Reader().Len()
		for i := 0; i < 200; i++ {
			require.NoError(t, testkit.FlushBytes(c, []byte("x")))
		}
		if grown := c.Reader().Len() - before; grown != 0 {
			return fmt.Errorf("%d bytes were read during the pause", grown) // or the pause had yet to begin
		}
		return nil
	})
}

func TestResetEndsAPausedConnectionThatHasNoHandler(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("only a read can tell package net of a reset")
	}
	testkit.CheckLeaks(t)
	const limit = 4 * kiB
	s := testkit.ServeWatched(t, nil, netpoll.WithReadBufferLimit(limit),
		netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { return ctx }))
	c, peer := s.Connect(t)
	testkit.Send(t, peer, make([]byte, 8*limit))
	testkit.AwaitBuffered(t, c, limit)
	testkit.Reset(t, peer)
	s.AwaitClose(t)
}
