package netpoll_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// holdRequests returns a connection whose handler has consumed n requests, and a release for each.
func holdRequests(t *testing.T, n int, opts ...netpoll.Option) (s *watchedServer, c netpoll.Connection, peer net.Conn, releases []func()) {
	t.Helper()
	held := make(chan func(), n)
	s = serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
		defer func(release func()) { held <- release }(netpoll.Hold(c))
		return c.Reader().Skip(1)
	}, opts...)
	c, peer = s.connect(t)
	testkit.Send(t, peer, make([]byte, n))
	for len(releases) < n {
		releases = append(releases, testkit.Await(t, held))
	}
	return s, c, peer, releases
}

func TestHoldKeepsAConnectionOpenUntilTheLastRelease(t *testing.T) {
	for name, tc := range map[string]struct {
		end   func(*testing.T, *watchedServer, net.Conn)
		cause error
	}{
		"half-close": {func(t *testing.T, _ *watchedServer, peer net.Conn) { testkit.CloseWrite(t, peer) }, io.EOF},
		"Shutdown":   {func(t *testing.T, s *watchedServer, _ net.Conn) { beginShutdown(t, s.Server) }, netpoll.ErrShutdown},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s, c, peer, releases := holdRequests(t, 2)
			tc.end(t, s, peer)
			for _, release := range releases {
				testkit.Quiet(t, s.causes, "close of a held connection")
				testkit.Send(t, c, "reply.")
				release()
			}
			expectRest(t, peer, []byte("reply.reply."))
			require.ErrorIs(t, testkit.Await(t, s.causes), tc.cause)
		})
	}
}

func TestShutdownWaitsForAHold(t *testing.T) {
	testkit.CheckLeaks(t)
	s, _, _, releases := holdRequests(t, 1)
	done := beginShutdown(t, s.Server)
	testkit.Quiet(t, done, "end of Shutdown")
	releases[0]()
	require.NoError(t, testkit.Await(t, done))
}

func TestMaxIdleTimeStartsAgainWhenAHoldEnds(t *testing.T) {
	testkit.CheckLeaks(t)
	held := make(chan func(), 1)
	// OnConnect holds it, as a request might arrive after the idle time on a loaded machine.
	s := serveWatched(t, nil, netpoll.WithMaxIdleTime(shortIdleTime),
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			held <- netpoll.Hold(c)
			return ctx
		}))
	s.connect(t)
	release := testkit.Await(t, held)
	time.Sleep(shortIdleTime)
	testkit.Quiet(t, s.causes, "close of a held connection")

	released := time.Now()
	release()
	require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrMaxIdleTime)
	assert.GreaterOrEqual(t, time.Since(released), shortIdleTime)
}

func TestCloseDoesNotWaitForAHold(t *testing.T) {
	testkit.CheckLeaks(t)
	s, c, peer, releases := holdRequests(t, 1)
	require.NoError(t, c.Close())
	require.ErrorIs(t, testkit.Await(t, s.causes), net.ErrClosed)
	testkit.ExpectClosed(t, peer)
	require.NoError(t, s.Shutdown(testkit.Context(t)))

	releases[0]()
	netpoll.Hold(c)()
	testkit.Quiet(t, s.causes, "second teardown")
}

// An alienConnection is a Connection that some other package made.
type alienConnection struct{ netpoll.Connection }

func (alienConnection) Reader() netpoll.Reader { return netpoll.NewLinkBuffer() }

func TestHoldAndCloseWriteOnAnotherPackagesConnection(t *testing.T) {
	assert.NotPanics(t, netpoll.Hold(alienConnection{}))
	assert.ErrorIs(t, netpoll.CloseWrite(alienConnection{}), netpoll.ErrUnsupported)
}

func TestCloseWriteSendsPendingBytesAndRefusesMore(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		pend(t, c.Writer(), "pending")
		require.NoError(t, netpoll.CloseWrite(struct{ netpoll.Connection }{c}))
		expectRest(t, peer, []byte("pending"))

		_, err := c.Write([]byte("x"))
		assert.ErrorIs(t, err, netpoll.ErrConnClosed)
		_, err = c.Writer().Malloc(1)
		assert.ErrorIs(t, err, netpoll.ErrConnClosed)
		assert.True(t, c.IsActive())
		testkit.Send(t, peer, "reply")
		testkit.Expect(t, c, "reply")

		require.NoError(t, c.Close())
		assert.ErrorIs(t, netpoll.CloseWrite(c), net.ErrClosed)
	})
}

func TestStringsAreSentByTheConnectionAndGatheredByItsWriter(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		long := strings.Repeat("past bufio's buffer ", 250)
		buffered := bufio.NewWriter(c)
		_, err := buffered.WriteString(long)
		require.NoError(t, errors.Join(err, buffered.Flush()))
		testkit.Expect(t, peer, long)

		_, err = io.Copy(netpoll.NewIOWriter(c.Writer()), strings.NewReader("copied"))
		require.NoError(t, errors.Join(err, c.(io.ByteWriter).WriteByte('.')))
		testkit.Expect(t, peer, "copied.")

		w := c.Writer()
		require.NoError(t, w.WriteByte('-'))
		require.NoError(t, c.(io.ByteWriter).WriteByte('-'))
		require.Equal(t, 2, w.MallocLen())
		require.NoError(t, w.MallocAck(0))
		_, err = w.WriteString("kept, dropped")
		require.NoError(t, errors.Join(err, w.MallocAck(len("kept")), netpoll.CloseWrite(c)))
		expectRest(t, peer, []byte("kept"))
	})
}

func TestReadFromAnEmptyReaderSendsPendingBytes(t *testing.T) {
	c, peer := checkedPair(t)
	pend(t, c.Writer(), "header")
	n, err := c.(io.ReaderFrom).ReadFrom(strings.NewReader(""))
	require.NoError(t, err)
	assert.Zero(t, n)
	require.Zero(t, c.Writer().MallocLen())
	testkit.Expect(t, peer, "header")
}

func TestPromptFlushLeavesReadingPaused(t *testing.T) {
	testkit.CheckLeaks(t)
	onSomeTry(t, "the read limit to hold", func() bool {
		c, peer := testkit.Pair(t, "tcp")
		defer peer.Close()
		defer c.Close()
		writeInBackground(peer, overflow)
		expectPauseAt(t, c, miB)
		before := c.Reader().Len()
		for i := 0; i < 200; i++ {
			require.NoError(t, flushBytes(c, []byte("x")))
		}
		return c.Reader().Len() == before
	})
}

func TestMaxIdleTimeSparesAPausedConnectionThatIsBeingRead(t *testing.T) {
	inOwnProcess(t, func() {
		onSomeTry(t, "the connection to stay open", func() bool {
			c, peer := testkit.Pair(t, "tcp", netpoll.WithMaxIdleTime(shortIdleTime))
			defer peer.Close()
			defer c.Close()
			writeInBackground(peer, overflow)
			for i := 0; i < 30; i++ {
				_ = c.Reader().Skip(1) // fails only if the trial has
				time.Sleep(shortIdleTime / 10)
			}
			return netpoll.CloseCause(c) == nil
		})
	})
}

func TestResetEndsAPausedConnectionThatHasNoHandler(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("only a read can tell package net of a reset")
	}
	testkit.CheckLeaks(t)
	const limit = 4 * kiB
	s := serveWatched(t, nil, netpoll.WithReadBufferLimit(limit),
		netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { return ctx }))
	c, peer := s.connect(t)
	testkit.Send(t, peer, make([]byte, 8*limit))
	awaitBuffered(t, c, limit)
	testkit.Reset(t, peer)
	s.awaitClose(t)
}

func TestGoexitInOnPrepareClosesOnlyItsConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	logs := testkit.CaptureLogs(t)
	var exited atomic.Bool
	s := testkit.Serve(t, testkit.Echo, netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
		if !exited.Swap(true) {
			runtime.Goexit()
		}
		return context.Background()
	}))
	testkit.ExpectClosed(t, testkit.DialNet(t, s.Addr))
	logs.Await(t, "runtime.Goexit")
	testkit.Quiet(t, s.Served, "end of Serve")
	testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "still serving")
}

// The sleeps let the second listener accept a connection that then has to wait
// for a seat. A slow machine can hide a fault from them, but cannot fail the test.
func TestClosingAListenerKeepsTheConnectionLimit(t *testing.T) {
	testkit.CheckLeaks(t)
	s := serveWatched(t, testkit.Echo, netpoll.WithMaxConnections(1))
	second := testkit.Listen(t, "tcp")
	served := alsoServe(s.Server, second)
	time.Sleep(testkit.Moment)
	_, seated := s.connect(t)
	testkit.DialNet(t, second.Addr())
	time.Sleep(testkit.Moment)

	require.NoError(t, second.Close())
	testkit.Quiet(t, s.opened, "connection past the limit")
	require.NoError(t, seated.Close())
	require.NoError(t, testkit.Await(t, served))
}

func TestBadFrameWaitsForAHeldReply(t *testing.T) {
	testkit.CheckLeaks(t)
	held := make(chan func(), 1)
	s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
		held <- netpoll.Hold(c)
		return c.Reader().Skip(netpoll.FrameSize(c))
	}, netpoll.WithFramer(netpoll.LengthField{Width: 1}), netpoll.WithMaxMessageSize(16))
	c, peer := s.connect(t)
	testkit.Send(t, peer, "\x01a\xff")
	release := testkit.Await(t, held)
	testkit.Quiet(t, s.causes, "a close")
	testkit.Send(t, c, "reply")
	release()
	expectRest(t, peer, []byte("reply"))
	require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrMessageTooLarge)
}

func TestRequestSentDuringASlowOnPrepareSurvivesShutdown(t *testing.T) {
	if testkit.Portable {
		t.Skip("a connection that is not being read shows its input only later")
	}
	testkit.CheckLeaks(t)
	preparing, proceed := make(chan struct{}), make(chan struct{})
	s := testkit.Serve(t, testkit.Echo, netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
		close(preparing)
		<-proceed
		return nil
	}))
	peer := testkit.DialNet(t, s.Addr)
	testkit.Await(t, preparing)
	testkit.Send(t, peer, "request")
	expired, cancel := context.WithCancel(context.Background()) // which ends a new connection's grace
	cancel()
	require.ErrorIs(t, s.Shutdown(expired), context.Canceled)
	close(proceed)
	expectRest(t, peer, []byte("request"))
}
