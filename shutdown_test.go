package netpoll_test

import (
	"context"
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
func busyServer(t *testing.T, request string, on netpoll.OnRequest, opts ...netpoll.Option) (s *watchedServer, peer net.Conn, finish func()) {
	t.Helper()
	begun, begin := newGate()
	gate, finish := newGate()
	s = serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		begin()
		<-gate
		return on(ctx, c)
	}, opts...)
	t.Cleanup(finish)
	c, peer := s.connect(t)
	testkit.Send(t, peer, request)
	testkit.Await(t, begun)
	awaitBuffered(t, c, len(request))
	return s, peer, finish
}

func TestConnectionsOutliveTheirListener(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		s := testkit.ServeOn(t, testkit.Listen(t, network), testkit.Echo)
		peer := testkit.DialNet(t, s.Addr)
		testkit.RoundTrip(t, peer, "before")
		require.NoError(t, s.Listener.Close())
		require.NoError(t, testkit.Await(t, s.Served))
		testkit.RoundTrip(t, peer, "after")

		require.NoError(t, s.Shutdown(testkit.Context(t)))
		expectRest(t, peer, nil)
	})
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

	again := beginShutdown(t, s.Server)
	testkit.Quiet(t, again, "end of the second Shutdown")
	finish()
	expectRest(t, peer, []byte("request"))
	require.NoError(t, testkit.Await(t, again))
}

func TestShutdownServesBufferedRequests(t *testing.T) {
	testkit.CheckLeaks(t)
	const requests = "1\n2\n3\n"
	oneEach := func(_ context.Context, c netpoll.Connection) error { return replyWith(c, 2) }
	for _, opts := range [][]netpoll.Option{nil, {byLine}} {
		s, peer, finish := busyServer(t, requests, oneEach, opts...)
		done := beginShutdown(t, s.Server)
		finish()
		expectRest(t, peer, []byte(requests))
		require.NoError(t, testkit.Await(t, done))
	}
}

func TestShutdownReadsForARunningHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	request := testkit.Pattern(2 * miB)
	s, peer, finish := busyServer(t, string(request[:1]), func(_ context.Context, c netpoll.Connection) error {
		return replyWith(c, len(request))
	})
	done := beginShutdown(t, s.Server)
	finish()
	testkit.Send(t, peer, request[1:])
	expectRest(t, peer, request)
	require.NoError(t, testkit.Await(t, done))
}

func TestShutdownFinishesABegunFrame(t *testing.T) {
	testkit.CheckLeaks(t)
	s := serveWatched(t, echoOneFrame, byLine)
	c, peer := s.connect(t)
	testkit.Send(t, peer, "be")
	awaitBuffered(t, c, 2)
	done := beginShutdown(t, s.Server)
	testkit.Quiet(t, done, "end of Shutdown")
	testkit.Send(t, peer, "gun\n")
	expectRest(t, peer, []byte("begun\n"))
	require.NoError(t, testkit.Await(t, done))
}

func TestSteadyTrafficCannotHoldUpShutdown(t *testing.T) {
	// Both the handler and the sender keep to whole lines, but the socket need not.
	line := strings.Repeat("x", 999) + "\n"
	for name, opts := range map[string][]netpoll.Option{"plain": nil, "framed": {byLine}} {
		opts := append(opts, netpoll.WithReadBufferLimit(16*kiB))
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
				time.Sleep(100 * time.Microsecond) // the sender always has the next request ready
				return replyWith(c, len(line))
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
	s, _, finish := busyServer(t, "half a request", consumeNothing)
	finish()
	require.NoError(t, s.Shutdown(testkit.Context(t)))
	require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrShutdown)
}

func TestTimedOutFlushDoesNotHoldUpShutdown(t *testing.T) {
	testkit.CheckLeaks(t)
	flushed := make(chan error, 1)
	s := serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		flushed <- flushBytes(c, make([]byte, pastKernelBuffers))
		return consumeAll(ctx, c)
	}, netpoll.WithWriteTimeout(testkit.Moment))
	_, peer := s.connect(t)
	testkit.Send(t, peer, "x")
	require.ErrorIs(t, testkit.Await(t, flushed), netpoll.ErrWriteTimeout)

	done := beginShutdown(t, s.Server)
	require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrShutdown)
	require.NoError(t, peer.Close()) // ends the lingering over what the kernel did take
	require.NoError(t, testkit.Await(t, done))
}

func TestShutdownReturnsWithAHandlerThatClosedItsConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	onSomeTry(t, "Shutdown to return as the handler does", func() bool {
		asleep, wake := newGate()
		defer wake()
		s, _, finish := busyServer(t, "x", func(_ context.Context, c netpoll.Connection) error {
			err := c.Close()
			<-asleep
			return err
		})
		done := beginShutdown(t, s.Server)
		finish()
		testkit.Quiet(t, done, "end of Shutdown")
		start := time.Now()
		wake()
		require.NoError(t, testkit.Await(t, done))
		return time.Since(start) < 5*time.Millisecond // sooner than polling would
	})
}

func TestShutdownGivesANewConnectionASecondToSpeak(t *testing.T) {
	inOwnProcess(t, func() {
		onSomeTry(t, "a first request sent during Shutdown to be answered", func() bool {
			s := serveWatched(t, testkit.Echo)
			start := time.Now()
			_, late := s.connect(t)
			_, silent := s.connect(t)
			done := beginShutdown(t, s.Server)
			time.Sleep(testkit.Moment)
			_, _ = late.Write([]byte("first")) // on a loaded machine the second may be over
			reply, _ := io.ReadAll(late)
			expectRest(t, silent, nil)
			require.NoError(t, testkit.Await(t, done))
			return string(reply) == "first" && time.Since(start) >= time.Second
		})
	})
}

func TestShutdownDeadlineEndsANewConnectionsSecond(t *testing.T) {
	testkit.CheckLeaks(t)
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	onSomeTry(t, "a silent connection to close before its second is over", func() bool {
		s := serveWatched(t, testkit.Echo)
		start := time.Now()
		s.connect(t)
		_ = s.Shutdown(expired) // nil only if teardown is over already
		require.ErrorIs(t, testkit.Await(t, s.causes), netpoll.ErrShutdown)
		return time.Since(start) < time.Second/2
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
	other, _ := serveWatched(t, testkit.Echo).connect(t)
	dialled, _ := testkit.Pair(t, "tcp")
	reply := testkit.Go(func() string { p, _ := io.ReadAll(peer); return string(p) })
	testkit.Quiet(t, reply, "reply")

	require.NoError(t, s.Shutdown(testkit.Context(t)))
	require.Equal(t, "goodbye", testkit.Await(t, reply))
	require.False(t, isOver(netpoll.ShuttingDown(other)), "another EventLoop's connection")
	require.False(t, isOver(netpoll.ShuttingDown(dialled)), "a dialled connection")
}

// alsoServe has s serve one more listener, and delivers that Serve's result.
func alsoServe(s *testkit.Server, ln net.Listener) <-chan error {
	return testkit.Go(func() error { return s.Serve(ln) })
}

func TestOneLoopServesSeveralListeners(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.Serve(t, testkit.Echo)
	second, third := testkit.ListenNet(t, "tcp"), testkit.Listen(t, "unix")
	secondServed, thirdServed := alsoServe(s, second), alsoServe(s, third)
	var peers []net.Conn
	greet := func(listeners ...net.Listener) {
		for _, ln := range listeners {
			peers = append(peers, testkit.DialNet(t, ln.Addr()))
			testkit.RoundTrip(t, peers[len(peers)-1], "hello")
		}
	}
	greet(s.Listener, second, third)

	require.NoError(t, third.Close())
	require.NoError(t, testkit.Await(t, thirdServed))
	greet(s.Listener, second)

	require.NoError(t, s.Shutdown(testkit.Context(t)))
	require.NoError(t, testkit.Await(t, secondServed))
	for _, peer := range peers {
		expectRest(t, peer, nil)
	}
}
