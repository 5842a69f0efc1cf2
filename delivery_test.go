package netpoll_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/testkit"
)

func sendAndHangUp(t *testing.T, peer net.Conn, data []byte) {
	t.Helper()
	testkit.Send(t, peer, data)
	require.NoError(t, peer.Close())
}

func TestHandlerSeesEveryByteThenEOF(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		received := make(chan []byte, 1)
		s := testkit.ServeOn(t, testkit.Listen(t, network), func(_ context.Context, c netpoll.Connection) error {
			data, err := io.ReadAll(c)
			assert.NoError(t, err)
			received <- data
			return nil
		})
		for _, size := range []int{1, 27_000, 3 * miB} {
			data := testkit.Pattern(size)
			sendAndHangUp(t, testkit.DialNet(t, s.Addr), data)
			testkit.SameBytes(t, data, testkit.Await(t, received))
		}
	})
}

func TestBytesSentDuringOnConnectReachTheHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	connected, open := newGate()
	defer open()
	var received []byte
	s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
		p, err := c.Reader().ReadBinary(min(1000, c.Reader().Len()))
		received = append(received, p...)
		return err
	}, netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context {
		<-connected
		return ctx
	}))

	c, peer := s.connect(t)
	data := testkit.Pattern(27_000)
	sendAndHangUp(t, peer, data)
	awaitInactive(t, c)
	open()
	s.awaitClose(t)
	testkit.SameBytes(t, data, received)
}

func TestReaderSeesEveryByteAfterFIN(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		data := testkit.Pattern(27_000)
		c, peer := testkit.Pair(t, network)
		sendAndHangUp(t, peer, data)
		awaitInactive(t, c)
		expectRest(t, c, data)
	})
}

func TestFINWhilePausedLosesNothing(t *testing.T) {
	if testkit.Portable {
		t.Skip("a paused connection sees FIN only when reading resumes")
	}
	testkit.CheckLeaks(t)
	const limit = 4 * kiB
	data := testkit.Pattern(8 * limit)
	c, peer := testkit.Pair(t, "tcp", netpoll.WithReadBufferLimit(limit))
	testkit.Send(t, peer, data[:limit])
	awaitBuffered(t, c, limit)
	sendAndHangUp(t, peer, data[limit:])
	awaitInactive(t, c)
	expectRest(t, c, data)
}

func TestHandlerSetInOnConnectGetsTheFirstRequest(t *testing.T) {
	testkit.CheckLeaks(t)
	for _, original := range []netpoll.OnRequest{nil, consumeAll} {
		s := testkit.Serve(t, original, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			_, err := c.Reader().Peek(1) // the request is here before its handler
			assert.NoError(t, err)
			assert.NoError(t, c.SetOnRequest(testkit.Echo))
			return ctx
		}))
		testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "first")
	}
}

func TestHalfClosedClientGetsEveryReply(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		const size = 100
		disconnected, open := newGate()
		defer open()
		s := testkit.ServeOn(t, testkit.Listen(t, network), func(_ context.Context, c netpoll.Connection) error {
			<-disconnected
			assert.False(t, c.IsActive())
			assert.NoError(t, replyWith(c, size))
			return nil
		}, netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { open() }))

		peer, requests := testkit.DialNet(t, s.Addr), testkit.Pattern(50*size)
		testkit.Send(t, peer, requests)
		testkit.CloseWrite(t, peer)
		expectRest(t, peer, requests)
	})
}

func TestTeardownWaitsForOnDisconnect(t *testing.T) {
	testkit.CheckLeaks(t)
	replied, open := newGate()
	defer open()
	s := serveWatched(t, consumeAll, netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { <-replied }))
	c, peer := s.connect(t)
	testkit.Send(t, peer, "request")
	testkit.CloseWrite(t, peer)
	awaitInactive(t, c)
	testkit.Quiet(t, s.causes, "teardown")

	testkit.Send(t, c, "late reply")
	open()
	expectRest(t, peer, []byte("late reply"))
}

func TestWriteWaitsForAHalfClosedPeerAsForAnyOther(t *testing.T) {
	inOwnProcess(t, func() {
		limits.SetStall(time.Millisecond) // which is for closed connections alone
		data := testkit.Pattern(pastKernelBuffers)
		blockedWrite := func(t *testing.T) (netpoll.Connection, net.Conn, <-chan error) {
			t.Helper()
			c, peer := testkit.Pair(t, "tcp")
			testkit.CloseWrite(t, peer)
			awaitInactive(t, c)
			written := writeInBackground(c, data)
			time.Sleep(5 * testkit.Moment)
			testkit.Quiet(t, written, "end of the write")
			return c, peer, written
		}

		t.Run("until it reads", func(t *testing.T) {
			_, peer, written := blockedWrite(t)
			testkit.Expect(t, peer, data)
			require.NoError(t, testkit.Await(t, written))
		})
		t.Run("until it resets", func(t *testing.T) {
			_, peer, written := blockedWrite(t)
			testkit.Reset(t, peer)
			require.ErrorIs(t, testkit.Await(t, written), netpoll.ErrConnClosed)
		})
		t.Run("until the deadline", func(t *testing.T) {
			c, _, written := blockedWrite(t)
			require.NoError(t, c.SetWriteDeadline(time.Now()))
			require.ErrorIs(t, testkit.Await(t, written), netpoll.ErrWriteTimeout)
		})
	})
}

// readSlowly reads to the end, with a pause before each piece, and counts the bytes.
func readSlowly(r io.Reader, piece int, pause time.Duration) (total int) {
	for buf := make([]byte, piece); ; {
		time.Sleep(pause)
		n, err := io.ReadFull(r, buf)
		if total += n; err != nil {
			return total
		}
	}
}

func TestCallbackOrderOnShortConnections(t *testing.T) {
	testkit.CheckLeaks(t)
	var mu sync.Mutex
	traces := map[netpoll.Connection]string{}
	note := func(c netpoll.Connection, event string) {
		mu.Lock()
		defer mu.Unlock()
		traces[c] += event + " "
	}
	// The pause gives a callback that is out of turn the time to show.
	span := func(c netpoll.Connection, name string) {
		note(c, "+"+name)
		time.Sleep(100 * time.Microsecond)
		note(c, "-"+name)
	}
	closed := make(chan struct{}, 2)
	s := testkit.Serve(t,
		func(ctx context.Context, c netpoll.Connection) error {
			span(c, "request")
			return consumeAll(ctx, c)
		},
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			_ = c.AddCloseCallback(func(c netpoll.Connection) error {
				note(c, "close")
				closed <- struct{}{}
				return nil
			})
			span(c, "prepare")
			return context.Background()
		}),
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			span(c, "connect")
			return ctx
		}),
		netpoll.WithOnDisconnect(func(_ context.Context, c netpoll.Connection) { span(c, "disconnect") }))

	const clients = 60
	for i := 0; i < clients; i++ {
		sendAndHangUp(t, testkit.DialNet(t, s.Addr), make([]byte, i%2))
		testkit.Await(t, closed)
	}
	require.NoError(t, s.Shutdown(testkit.Context(t)))

	require.Len(t, traces, clients)
	requests := 0
	for _, trace := range traces {
		require.Regexp(t, `^\+prepare -prepare \+connect -connect (.request )*\+disconnect (.request )*-disconnect (.request )*close $`, trace)
		requests += strings.Count(trace, "-request")
	}
	require.Equal(t, clients/2, requests)
}

func TestFlushReturnsOnceTheKernelHasEveryByte(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		want := testkit.Pattern(pastKernelBuffers)
		lent := append([]byte(nil), want...)
		flushed := testkit.Go(func() error {
			defer c.Close() // drops whatever is still in the library's memory
			defer clear(lent)
			return flushBytes(c, lent)
		})
		testkit.Quiet(t, flushed, "end of Flush")
		expectRest(t, peer, want)
		require.NoError(t, testkit.Await(t, flushed))
	})
}

// Left alone, the kernel would hold a reply sent with MSG_MORE for 200 ms.
func TestHeldRepliesArePushed(t *testing.T) {
	for name, then := range map[string]func(c netpoll.Connection, trialOver <-chan struct{}){
		"by a plain send":      func(c netpoll.Connection, over <-chan struct{}) { _, _ = c.Write([]byte("!")); <-over },
		"by a read that waits": func(c netpoll.Connection, _ <-chan struct{}) { _, _ = c.Reader().Next(2) },
		"by the handler's end": func(netpoll.Connection, <-chan struct{}) {},
		"by Close":             func(c netpoll.Connection, _ <-chan struct{}) { _ = c.Close() },
		"by the timer":         func(_ netpoll.Connection, over <-chan struct{}) { <-over },
	} {
		then := then
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			expectPromptReply(t, then)
		})
	}
}

// expectPromptReply flushes a reply while a second request is buffered, then calls then.
func expectPromptReply(t *testing.T, then func(c netpoll.Connection, trialOver <-chan struct{})) {
	t.Helper()
	onSomeTry(t, "a reply within 100 ms", func() bool {
		over, end := newGate()
		defer end()
		s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
			if c.Reader().Len() == 2 {
				assert.NoError(t, replyWith(c, 1))
				then(c, over)
			}
			return nil
		})
		peer := testkit.DialNet(t, s.Addr)
		defer peer.Close()
		start := time.Now()
		testkit.Send(t, peer, "12")
		testkit.Expect(t, peer, "1")
		return time.Since(start) < 100*time.Millisecond
	})
}
