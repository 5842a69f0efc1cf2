package shutdown

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// busyServer returns a server whose handler has begun on request, and waits for finish.
func busyServer(t *testing.T, request string, on netpoll.OnRequest, opts ...netpoll.Option) (s *testkit.WatchedServer, peer net.Conn, finish func()) {
	t.Helper()
	begun, begin := testkit.Gate(t)
	gate, finish := testkit.Gate(t)
	s = testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		begin()
		<-gate
		return on(ctx, c)
	}, opts...)
	t.Cleanup(finish)
	c, peer := s.Connect(t)
	testkit.Send(t, peer, request)
	testkit.Await(t, begun)
	testkit.AwaitBuffered(t, c, len(request))
	return s, peer, finish
}

func TestShutdownIsSticky(t *testing.T) {
	testkit.CheckLeaks(t)
	loop, err := netpoll.NewEventLoop(testkit.Echo)
	require.NoError(t, err)
	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	ln := testkit.Listen(t, "tcp")
	require.NoError(t, testkit.Await(t, testkit.Go(func() error { return loop.Serve(ln) })))
}

func TestShutdownDeadlineLeavesBusyConnectionsRunning(t *testing.T) {
	testkit.CheckLeaks(t)
	s, peer, finish := busyServer(t, "request", testkit.Echo)
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Moment)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, s.Shutdown(ctx))

	again := testkit.BeginShutdown(t, s.Server)
	testkit.Quiet(t, again, "end of the second Shutdown")
	finish()
	testkit.ExpectRest(t, peer, []byte("request"))
	require.NoError(t, testkit.Await(t, again))
}

func TestShutdownServesBufferedRequests(t *testing.T) {
	testkit.CheckLeaks(t)
	const requests = "1\n2\n3\n"
	oneEach := func(_ context.Context, c netpoll.Connection) error { return testkit.ReplyWith(c, 2) }
	for _, opts := range [][]netpoll.Option{nil, {testkit.ByLine}} {
		s, peer, finish := busyServer(t, requests, oneEach, opts...)
		done := testkit.BeginShutdown(t, s.Server)
		finish()
		testkit.ExpectRest(t, peer, []byte(requests))
		require.NoError(t, testkit.Await(t, done))
	}
}

func TestShutdownReadsForARunningHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	request := testkit.Pattern(2 * miB)
	s, peer, finish := busyServer(t, string(request[:1]), func(_ context.Context, c netpoll.Connection) error {
		return testkit.ReplyWith(c, len(request))
	})
	done := testkit.BeginShutdown(t, s.Server)
	finish()
	testkit.Send(t, peer, request[1:])
	testkit.ExpectRest(t, peer, request)
	require.NoError(t, testkit.Await(t, done))
}

func TestShutdownFinishesABegunFrame(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, testkit.EchoOneFrame, testkit.ByLine)
	c, peer := s.Connect(t)
	testkit.Send(t, peer, "be")
	testkit.AwaitBuffered(t, c, 2)
	done := testkit.BeginShutdown(t, s.Server)
	testkit.Quiet(t, done, "end of Shutdown")
	testkit.Send(t, peer, "gun\n")
	testkit.ExpectRest(t, peer, []byte("begun\n"))
	require.NoError(t, testkit.Await(t, done))
}

func TestSteadyTrafficCannotHoldUpShutdown(t *testing.T) {
	// Both the handler and the sender keep to whole lines, but the socket need not.
	line := strings.Repeat("x", 999) + "\n"
	for name, opts := range map[string][]netpoll.Option{"plain": nil, "framed": {testkit.ByLine}} {
		opts := append(opts, netpoll.WithReadBufferLimit(16*kiB))
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
				time.Sleep(100 * time.Microsecond) // the sender always has the next request ready
				return testkit.ReplyWith(c, len(line))
			}, opts...)
			peer := testkit.DialNet(t, s.Addr)
			testkit.RoundTrip(t, peer, line)
			go func() {
				for err := error(nil); err == nil; {
					_, err = io.WriteString(peer, line)
				}
			}()
			testkit.Expect(t, peer, line)
			go io.Copy(io.Discard, peer) //nolint:errcheck // ends with the connection, by FIN or reset
			require.NoError(t, s.Shutdown(testkit.Context(t)))
		})
	}
}

func TestShutdownClosesAConnectionWhoseHandlerLeftItsInput(t *testing.T) {
	testkit.CheckLeaks(t)
	s, _, finish := busyServer(t, "half a request", testkit.ConsumeNothing)
	finish()
	require.NoError(t, s.Shutdown(testkit.Context(t)))
	require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrShutdown)
}

func TestTimedOutFlushDoesNotHoldUpShutdown(t *testing.T) {
	testkit.CheckLeaks(t)
	flushed := make(chan error, 1)
	s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		flushed <- testkit.FlushBytes(c, make([]byte, testkit.PastKernelBuffers))
		return testkit.ConsumeAll(ctx, c)
	}, netpoll.WithWriteTimeout(testkit.Moment))
	_, peer := s.Connect(t)
	testkit.Send(t, peer, "x")
	require.ErrorIs(t, testkit.Await(t, flushed), netpoll.ErrWriteTimeout)

	done := testkit.BeginShutdown(t, s.Server)
	require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrShutdown)
	require.NoError(t, peer.Close()) // ends the lingering over what the kernel did take
	require.NoError(t, testkit.Await(t, done))
}

func TestShutdownReturnsWithAHandlerThatClosedItsConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.TimedTrial(t, 2*time.Millisecond, func() error {
		asleep, wake := testkit.Gate(t)
		defer wake()
		s, _, finish := busyServer(t, "x", func(_ context.Context, c netpoll.Connection) error {
			err := c.Close()
			<-asleep
			return err
		})
		done := testkit.BeginShutdown(t, s.Server)
		finish()
		testkit.Quiet(t, done, "end of Shutdown")
		start := time.Now()
		wake()
		require.NoError(t, testkit.Await(t, done))
		return testkit.Within(5*time.Millisecond, time.Since(start), "Shutdown's return") // sooner than polling would
	})
}

func TestShutdownGivesANewConnectionASecondToSpeak(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		testkit.TimedTrial(t, time.Second/2, func() error {
			s := testkit.ServeWatched(t, testkit.Echo)
			start := time.Now()
			_, late := s.Connect(t)
			_, silent := s.Connect(t)
			done := testkit.BeginShutdown(t, s.Server)
			time.Sleep(testkit.Moment)
			_, _ = late.Write([]byte("first")) // on a loaded machine the second may be over
			reply, _ := io.ReadAll(late)
			testkit.ExpectRest(t, silent, nil)
			require.NoError(t, testkit.Await(t, done))
			require.GreaterOrEqual(t, time.Since(start), time.Second)
			if len(reply) == 0 {
				return errors.New("a first request sent during Shutdown was not answered")
			}
			require.Equal(t, "first", string(reply))
			return nil
		})
	})
}

func TestShutdownDeadlineEndsANewConnectionsSecond(t *testing.T) {
	testkit.CheckLeaks(t)
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	testkit.TimedTrial(t, time.Second/4, func() error {
		s := testkit.ServeWatched(t, testkit.Echo)
		start := time.Now()
		s.Connect(t)
		_ = s.Shutdown(expired) // nil only if teardown is over already
		require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrShutdown)
		return testkit.Within(time.Second/2, time.Since(start), "closing a silent connection")
	})
}

func TestShuttingDownTellsARunningHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	s, peer, finish := busyServer(t, "goodbye", func(ctx context.Context, c netpoll.Connection) error {
		<-netpoll.ShuttingDown(c)
		assert.NoError(t, ctx.Err(), "the request in flight keeps its ctx")
		return testkit.Echo(ctx, c)
	})
	finish()
	other, _ := testkit.ServeWatched(t, testkit.Echo).Connect(t)
	dialled, _ := testkit.Pair(t, "tcp")
	reply := testkit.Go(func() string { p, _ := io.ReadAll(peer); return string(p) })
	testkit.Quiet(t, reply, "reply")

	require.NoError(t, s.Shutdown(testkit.Context(t)))
	require.Equal(t, "goodbye", testkit.Await(t, reply))
	require.False(t, testkit.IsOpen(netpoll.ShuttingDown(other)), "another EventLoop's connection")
	require.False(t, testkit.IsOpen(netpoll.ShuttingDown(dialled)), "a dialled connection")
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
	testkit.ExpectRest(t, peer, []byte("request"))
}

func TestShutdownEndsAStalledHandshake(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(time.Hour))
	stalled := testkit.DialNet(t, s.Addr)
	testkit.Send(t, stalled, "\x16\x03\x01")
	testkit.RoundTrip(t, testkit.Dial(t, s.Addr, netpoll.WithTLS(client)), "so the first was accepted too")
	require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, s)))
	testkit.ExpectClosed(t, stalled)
}
