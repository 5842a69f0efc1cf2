package netpoll_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"strconv"
	"sync"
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
	awaitBuffered(t, c, limit)
	time.Sleep(testkit.Moment)
	require.Less(t, c.Reader().Len(), limit+overshoot)
}

// sendingPair returns a dialled connection whose peer is sending data.
func sendingPair(t *testing.T, data []byte, opts ...netpoll.Option) netpoll.Connection {
	t.Helper()
	c, peer := testkit.Pair(t, "tcp", opts...)
	writeInBackground(peer, data)
	return c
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
			gate, open := newGate()
			defer open()
			c, peer := serveWatched(t, stuckOn(gate), tc.opts...).connect(t)
			writeInBackground(peer, data)
			expectPauseAt(t, c, tc.limit)
			open()
			testkit.Expect(t, peer, data)
		})
		t.Run(name+"/dialled", func(t *testing.T) {
			testkit.CheckLeaks(t)
			c := sendingPair(t, data, tc.opts...)
			expectPauseAt(t, c, tc.limit)
			skipped := c.Reader().Len()
			require.NoError(t, c.Reader().Skip(skipped)) // resumes without a Release
			awaitBuffered(t, c, 1)
			testkit.Expect(t, c, data[skipped:])
		})
	}
}

func TestSlowHandlerSlowsTheSender(t *testing.T) {
	testkit.CheckLeaks(t)
	most, total := 0, 0
	s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
		time.Sleep(time.Millisecond)
		r := c.Reader()
		n := min(r.Len(), 128*kiB)
		most, total = max(most, r.Len()), total+n
		assert.NoError(t, r.Skip(n))
		return r.Release()
	})
	sendAndHangUp(t, testkit.DialNet(t, s.Addr), make([]byte, 8*miB))
	s.awaitClose(t)
	assert.Equal(t, 8*miB, total)
	assert.Less(t, most, miB+overshoot)
}

func TestSleepingHandlerFacingAGibibyte(t *testing.T) {
	inOwnProcess(t, func() {
		gate, open := newGate()
		defer open()
		s := serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
			<-gate
			return consumeAll(ctx, c)
		})
		c, peer := s.connect(t)
		chunk, before := make([]byte, miB), liveHeap()
		sent := testkit.Go(func() (err error) {
			for n := 0; n < giB && err == nil; n += len(chunk) {
				_, err = peer.Write(chunk)
			}
			return err
		})
		awaitBuffered(t, c, miB)
		time.Sleep(10 * testkit.Moment)
		testkit.Quiet(t, sent, "end of sending")
		require.Less(t, liveHeap()-before, int64(4*miB))
		testkit.Reset(t, peer)
	})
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
		c := sendingPair(t, make([]byte, 4*n))
		expectPauseAt(t, c, miB)
		require.NoError(t, testkit.Await(t, read(c, n)))
		time.Sleep(testkit.Moment)
		require.Less(t, c.Reader().Len(), n+overshoot, "lifted no further than n")
	})
}

func TestMemoryGrowsOnlyAsBytesArrive(t *testing.T) {
	eachWaitingRead(t, func(t *testing.T, read func(netpoll.Connection, int) <-chan error) {
		c, peer := testkit.Pair(t, "tcp")
		require.Less(t, allocatedBy(func() {
			done := read(c, giB)
			testkit.Quiet(t, done, "end of the read")
			testkit.Send(t, peer, "the start of 1 GiB")
			awaitBuffered(t, c, 1)
		}), int64(miB))
	})
}

func TestReadPastTheMessageLimitFailsAtOnce(t *testing.T) {
	eachWaitingRead(t, func(t *testing.T, read func(netpoll.Connection, int) <-chan error) {
		for limit, opts := range map[int][]netpoll.Option{giB: nil, 1000: {netpoll.WithMaxMessageSize(1000)}} {
			c := sendingPair(t, []byte("kept"), opts...)
			awaitBuffered(t, c, len("kept"))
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
	servers := map[string]func(*testing.T, ...netpoll.Option) (s *watchedServer, failure <-chan error){
		"Until": func(t *testing.T, opts ...netpoll.Option) (*watchedServer, <-chan error) {
			failure := make(chan error, 1)
			return serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
				if _, err := c.Reader().Until('\n'); err != nil {
					failure <- err
					return c.Close()
				}
				return flushBytes(c, []byte("ok"))
			}, opts...), failure
		},
		"a framer": func(t *testing.T, opts ...netpoll.Option) (*watchedServer, <-chan error) {
			s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
				assert.NoError(t, c.Reader().Skip(netpoll.FrameSize(c)))
				return flushBytes(c, []byte("ok"))
			}, append(opts, byLine)...)
			return s, s.causes
		},
		"a handler that leaves its input": func(t *testing.T, opts ...netpoll.Option) (*watchedServer, <-chan error) {
			s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
				p, err := c.Reader().Peek(c.Reader().Len())
				if err != nil || p[len(p)-1] != '\n' {
					return err
				}
				assert.NoError(t, c.Reader().Skip(len(p)))
				return flushBytes(c, []byte("ok"))
			}, opts...)
			return s, s.causes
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
				writeInBackground(peer, make([]byte, limit+1))
				requireTooLarge(t, testkit.Await(t, failure), limit)
			})
		}
	}
}

func TestLimitsCountPlainText(t *testing.T) {
	testkit.CheckLeaks(t)
	const limit = 4 * kiB
	gate, open := newGate()
	defer open()
	serverTLS, clientTLS := tlsConfigs(t)
	s := serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		<-gate
		return echoOneFrame(ctx, c)
	}, byLine, netpoll.WithTLS(serverTLS), netpoll.WithMaxMessageSize(limit), netpoll.WithReadBufferLimit(limit))
	peer := tls.Client(testkit.DialNet(t, s.Addr), clientTLS)

	line := append(make([]byte, limit-1), '\n')
	for i := 0; i < limit; i += 8 {
		testkit.Send(t, peer, line[i:i+8]) // each record is several times its plain text
	}
	more := bytes.Repeat(line, 2*overshoot/limit)
	sent := writeInBackground(peer, more)
	expectPauseAt(t, testkit.Await(t, s.opened), limit)
	open()
	testkit.Expect(t, peer, append(line, more...))
	require.NoError(t, testkit.Await(t, sent))

	writeInBackground(peer, append([]byte{0}, line...))
	requireTooLarge(t, testkit.Await(t, s.causes), limit)
}

func TestBlockedFlushLiftsThePauseWhenDialled(t *testing.T) {
	const messageLimit = 3 * miB
	data := make([]byte, pastKernelBuffers)
	dialled := func(t *testing.T) (netpoll.Connection, net.Conn) {
		return testkit.Pair(t, "tcp", netpoll.WithMaxMessageSize(messageLimit))
	}
	accepted := func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "tcp") }
	flush := func(c netpoll.Connection) { go flushBytes(c, data) } //nolint:errcheck // ends when the test closes c
	write := func(c netpoll.Connection) { writeInBackground(c, data) }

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
			writeInBackground(peer, data)
			awaitBuffered(t, c, miB)
			tc.send(c)
			expectPauseAt(t, c, tc.pauseAt)
		})
	}
}

func TestClientThatSendsBeforeItReadsDoesNotDeadlock(t *testing.T) {
	testkit.CheckLeaks(t)
	c := testkit.Dial(t, testkit.ServeOn(t, testkit.Listen(t, "unix"), testkit.Echo).Addr)
	data := testkit.Pattern(8 * miB)
	require.NoError(t, testkit.Await(t, testkit.Go(func() error { return flushBytes(c, data) })))
	testkit.Expect(t, c, data)
}

// growingReads are the ways to wait for a newline that could cost time or
// memory quadratic in the input.
var growingReads = map[string]func(netpoll.Reader) error{
	"Until": func(r netpoll.Reader) error { _, err := r.Until('\n'); return err },
	"Peek": func(r netpoll.Reader) error {
		for n := 1; ; n = max(n+1, r.Len()) {
			if p, err := r.Peek(n); err != nil || p[n-1] == '\n' {
				return err
			}
		}
	},
}

// trickle sends count pieces, each once the one before has been read.
func trickle(t *testing.T, c netpoll.Connection, peer net.Conn, count int, piece []byte) {
	t.Helper()
	for i := 0; i < count; i++ {
		want := c.Reader().Len() + len(piece)
		testkit.Send(t, peer, piece)
		awaitBuffered(t, c, want)
	}
}

func TestGrowingReadsTakeLinearMemory(t *testing.T) {
	const pieces, piece = 128, 16 * kiB
	for name, read := range growingReads {
		read := read
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := testkit.Pair(t, "tcp")
			require.Less(t, allocatedBy(func() {
				done := testkit.Go(func() error { return read(c.Reader()) })
				trickle(t, c, peer, pieces, make([]byte, piece))
				testkit.Send(t, peer, "\n")
				require.NoError(t, testkit.Await(t, done))
			}), int64(16*pieces*piece)) // a copy for each piece would be 64 times the input
		})
	}
}

func TestIdleConnectionHoldsNoBuffer(t *testing.T) {
	inOwnProcess(t, func() {
		data := make([]byte, 32*miB)
		defer runtime.KeepAlive(data)
		before := liveHeap()
		for size, clients := range map[int]int{32 * miB: 1, 64 * kiB: 40} {
			size := size
			s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
				assert.NoError(t, replyWith(c, size))
				return flushBytes(c, []byte("!")) // on Windows, package net keeps the last slice written
			})
			for i := 0; i < clients; i++ {
				peer := testkit.DialNet(t, s.Addr)
				testkit.Send(t, peer, data[:size])
				_, err := io.CopyN(io.Discard, peer, int64(size)+1)
				require.NoError(t, err)
			}
		}
		testkit.Eventually(t, func() bool { return liveHeap()-before < miB }, "the blocks to be collected")
	})
}

func TestIdleWorkersExit(t *testing.T) {
	inOwnProcess(t, func() {
		const clients, handful = 200, 8
		var arrived sync.WaitGroup
		arrived.Add(clients)
		s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
			arrived.Done()
			arrived.Wait() // so that each needs a worker of its own
			return c.Close()
		})
		before := runtime.NumGoroutine()
		var peer net.Conn
		for i := 0; i < clients; i++ {
			peer = testkit.DialNet(t, s.Addr)
			testkit.Send(t, peer, "x")
		}
		testkit.ExpectClosed(t, peer)
		// Counting sleeps, not reading the clock, stretches the 5 s on a loaded machine.
		for i := 0; i < 500 && runtime.NumGoroutine() > before+handful; i++ {
			time.Sleep(10 * time.Millisecond)
		}
		require.LessOrEqual(t, runtime.NumGoroutine(), before+handful)
	})
}
