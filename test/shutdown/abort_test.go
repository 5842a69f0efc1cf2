package shutdown

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// expectReset checks that what is left of peer's input ends with a reset.
func expectReset(t *testing.T, peer io.Reader) {
	t.Helper()
	reset := syscall.ECONNRESET
	if runtime.GOOS == "windows" {
		reset = 10054
	}
	_, err := io.Copy(io.Discard, struct{ io.Reader }{peer})
	require.ErrorIs(t, err, reset)
}

// stuckAfterOneByte returns a handler that says when it has begun, and returns only after release.
func stuckAfterOneByte(t *testing.T) (on netpoll.OnRequest, begun <-chan netpoll.Connection, release func()) {
	gate, open := testkit.Gate(t)
	calls := make(chan netpoll.Connection, 16)
	return func(_ context.Context, c netpoll.Connection) error {
		err := c.Reader().Skip(1)
		calls <- c
		<-gate
		return err
	}, calls, open
}

// eachWayIn runs test for each way in which a TCP connection can come to belong to a loop.
func eachWayIn(t *testing.T, test func(t *testing.T, serve func(netpoll.OnRequest) (*testkit.WatchedServer, net.Conn))) {
	server, client := testkit.TLSConfigs(t)
	ours := func(t *testing.T) net.Listener { return testkit.Listen(t, "tcp") }
	for _, way := range []struct {
		name    string
		listen  func(t *testing.T) net.Listener
		options []netpoll.Option
		secure  bool
		adopted bool
	}{
		{name: "accepted", listen: ours},
		{name: "adopted", listen: ours, adopted: true},
		{name: "WithTLS", listen: ours, options: []netpoll.Option{netpoll.WithTLS(server)}, secure: true},
		{name: "multipath", listen: func(t *testing.T) net.Listener {
			var config net.ListenConfig
			config.SetMultipathTCP(true)
			ln, err := config.Listen(context.Background(), "tcp", testkit.Address(t, "tcp"))
			require.NoError(t, err)
			return ln
		}},
		{name: "wrapper", listen: func(t *testing.T) net.Listener {
			return testkit.WrappingListener(t, func(c net.Conn) net.Conn { return struct{ net.Conn }{c} })
		}},
		{name: "tls.Conn", secure: true, listen: func(t *testing.T) net.Listener {
			return tls.NewListener(testkit.ListenNet(t, "tcp"), server)
		}},
		{name: "tls.Conn over ours", secure: true, listen: func(t *testing.T) net.Listener { return tls.NewListener(ours(t), server) }},
	} {
		t.Run(way.name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			test(t, func(on netpoll.OnRequest) (s *testkit.WatchedServer, peer net.Conn) {
				s = testkit.ServeWatchedOn(t, way.listen(t), on, way.options...)
				if way.adopted {
					other := testkit.ListenNet(t, "tcp")
					peer = testkit.DialNet(t, other.Addr())
					conn, err := other.Accept()
					require.NoError(t, err)
					_, err = netpoll.Adopt(conn, netpoll.WithEventLoop(s.EventLoop))
					require.NoError(t, err)
				} else if peer = testkit.DialNet(t, s.Addr); way.secure {
					peer = tls.Client(peer, client)
				}
				testkit.Send(t, peer, "x")
				return s, peer
			})
		})
	}
}

func TestAbortResetsThePeerOfAStuckHandler(t *testing.T) {
	eachWayIn(t, func(t *testing.T, serve func(netpoll.OnRequest) (*testkit.WatchedServer, net.Conn)) {
		on, begun, release := stuckAfterOneByte(t)
		defer release()
		s, peer := serve(on)
		c := testkit.Await(t, begun)
		fd := testkit.DescriptorOf(c)

		require.NoError(t, netpoll.Abort(struct{ netpoll.Connection }{c}))
		expectReset(t, peer)
		assert.Empty(t, s.Causes, "teardown waits for the handler")
		if runtime.GOOS != "windows" {
			assert.Equal(t, fd, testkit.DescriptorOf(c), "which may rely on the descriptor")
		}
		assert.Equal(t, peer.RemoteAddr().String(), c.LocalAddr().String())
		assert.Equal(t, peer.LocalAddr().String(), c.RemoteAddr().String())

		release()
		assert.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrAborted)
		require.NoError(t, s.Shutdown(testkit.Context(t)))
		assert.NoError(t, netpoll.Abort(c), "a second time")
	})
}

func TestAbortAllEndsAShutdownThatAPeerHoldsUp(t *testing.T) {
	eachWayIn(t, func(t *testing.T, serve func(netpoll.OnRequest) (*testkit.WatchedServer, net.Conn)) {
		queued := make(chan error, 1)
		s, peer := serve(func(_ context.Context, c netpoll.Connection) error {
			queued <- netpoll.Send(c, testkit.Overflow())
			return c.Close()
		})
		require.NoError(t, testkit.Await(t, queued))
		s.AwaitClose(t)
		done := testkit.BeginShutdown(t, s.Server)
		assert.Empty(t, done, "the connection is lingering")

		require.NoError(t, netpoll.AbortAll(s))
		require.NoError(t, testkit.Await(t, done))
		expectReset(t, peer)
		c := testkit.Await(t, s.Opened)
		assert.Zero(t, netpoll.Unsent(c))
		assert.ErrorIs(t, netpoll.CloseCause(c), net.ErrClosed, "the first cause stays")
	})
}

func TestAbortWakesBlockedCalls(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	read, flushed := testkit.GoRead(c), testkit.GoOverflow(c)
	testkit.Expect(t, peer, testkit.Overflow()[:1])
	require.NoError(t, netpoll.Abort(c))
	for _, err := range []error{testkit.Await(t, read), testkit.Await(t, flushed), netpoll.Send(c, []byte("x"))} {
		assert.ErrorIs(t, err, netpoll.ErrConnClosed)
		assert.ErrorIs(t, err, net.ErrClosed)
	}
	expectReset(t, peer)
}

func TestAbortAllResetsAHandshake(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	gate, open := testkit.Gate(t)
	defer open()
	greeted := make(chan struct{})
	server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		close(greeted)
		<-gate
		return nil, nil
	}
	s := testkit.ServeWatched(t, nil, netpoll.WithTLS(server))
	peer := tls.Client(testkit.DialNet(t, s.Addr), client)
	testkit.Go(peer.Handshake)
	testkit.Await(t, greeted)

	require.NoError(t, netpoll.AbortAll(s))
	expectReset(t, peer)
	open()
	require.NoError(t, s.Shutdown(testkit.Context(t)))
	assert.Empty(t, s.Opened)
}

func TestAbortAllStopsOneServerForGood(t *testing.T) {
	testkit.CheckLeaks(t)
	on, begun, release := stuckAfterOneByte(t)
	defer release()
	s, neighbour := testkit.ServeWatched(t, on), testkit.ServeWatched(t, testkit.Echo)
	_, bystander := neighbour.Connect(t)
	_, silent := s.Connect(t)
	held, busy := s.Connect(t)
	netpoll.Hold(held)
	testkit.Send(t, busy, "x")
	testkit.Await(t, begun)

	require.NoError(t, netpoll.AbortAll(s))
	assert.Equal(t, -1, s.Listener.(netpoll.Listener).Fd(), "the listener is closed")
	require.NoError(t, testkit.Await(t, s.Served))
	expectReset(t, silent)
	expectReset(t, busy)
	testkit.RoundTrip(t, bystander, "still here")
	late, _ := net.Pipe()
	_, err := netpoll.Adopt(late, netpoll.WithEventLoop(s))
	assert.ErrorIs(t, err, netpoll.ErrShutdown)

	done := testkit.GoShutdown(t, s)
	testkit.Quiet(t, done, "end of Shutdown while a handler runs")
	release()
	require.NoError(t, testkit.Await(t, done))
	assert.NoError(t, netpoll.AbortAll(s), "a second time")
}

func TestAbortAllResetsAClientThatAWrapperHandsOverLater(t *testing.T) {
	testkit.CheckLeaks(t)
	inner, accepted := testkit.ListenNet(t, "tcp"), make(chan struct{})
	gate, open := testkit.Gate(t)
	defer open()
	s := testkit.ServeOn(t, testkit.AcceptWith(inner, func() (net.Conn, error) {
		c, err := inner.Accept()
		if err == nil {
			close(accepted)
			<-gate
		}
		return c, err
	}), testkit.Echo)
	peer := testkit.DialNet(t, s.Addr)
	testkit.Await(t, accepted)
	require.NoError(t, netpoll.AbortAll(s))
	require.NoError(t, s.Shutdown(testkit.Context(t)))
	open()
	expectReset(t, peer)
}

func TestGroupResetsAMemberWhoseHandlerIsStuck(t *testing.T) {
	testkit.CheckLeaks(t)
	on, begun, release := stuckAfterOneByte(t)
	defer release()
	s := testkit.ServeWatched(t, on, netpoll.WithWriteBufferLimit(64*kiB))
	c, peer := s.Connect(t)
	testkit.Send(t, peer, "x")
	testkit.Await(t, begun)
	var group netpoll.Group
	require.NoError(t, group.Add(c))
	for sent := 0; c.IsActive(); sent += miB {
		require.Less(t, sent, 16*testkit.PastKernelBuffers, "the member was never dropped")
		group.Send(testkit.Overflow()[:miB])
	}
	expectReset(t, peer)
	assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrWriteBufferFull)
}

func TestAbortAllResetsBothPeersOfARelay(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, nil)
	front, client := s.Connect(t)
	back, backend := testkit.Pair(t, "tcp")
	done := make(chan error, 1)
	netpoll.Relay(front, back, func(err error) { done <- err })
	testkit.Send(t, client, "x")
	testkit.Expect(t, backend, "x")

	require.NoError(t, netpoll.AbortAll(s))
	expectReset(t, client)
	expectReset(t, backend)
	assert.ErrorIs(t, testkit.Await(t, done), netpoll.ErrAborted)
}

// A closeCounter counts the calls of its Close.
type closeCounter struct {
	net.Conn
	calls *atomic.Int32
}

func (c closeCounter) Close() error {
	c.calls.Add(1)
	return c.Conn.Close()
}

func TestAbortEndsWhatItCannotResetAndSaysSo(t *testing.T) {
	check := func(t *testing.T, connect func(netpoll.OnRequest) (*testkit.WatchedServer, net.Conn)) {
		testkit.CheckLeaks(t)
		on, begun, release := stuckAfterOneByte(t)
		defer release()
		s, peer := connect(on)
		testkit.Send(t, peer, "x")
		assert.ErrorIs(t, netpoll.Abort(testkit.Await(t, begun)), netpoll.ErrUnsupported)
		testkit.ExpectClosed(t, peer)
		release()
		assert.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrAborted)
	}
	t.Run("unix", func(t *testing.T) {
		check(t, func(on netpoll.OnRequest) (*testkit.WatchedServer, net.Conn) {
			s := testkit.ServeWatchedOn(t, testkit.Listen(t, "unix"), on)
			return s, testkit.DialNet(t, s.Addr)
		})
	})
	var closes atomic.Int32
	t.Run("pipe", func(t *testing.T) {
		check(t, func(on netpoll.OnRequest) (*testkit.WatchedServer, net.Conn) {
			s := testkit.ServeWatched(t, on)
			conn, peer := net.Pipe()
			_, err := netpoll.Adopt(closeCounter{conn, &closes}, netpoll.WithEventLoop(s))
			require.NoError(t, err)
			return s, peer
		})
	})
	assert.LessOrEqual(t, closes.Load(), int32(1), "a wrapper is closed once")
}

func TestAbortSaysWhyItCannot(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, c.Close())
	testkit.ExpectRest(t, peer, nil)
	assert.ErrorIs(t, netpoll.Abort(c), netpoll.ErrConnClosed)
	assert.ErrorIs(t, netpoll.Abort(c), netpoll.ErrConnClosed, "a second time")
	assert.ErrorIs(t, netpoll.Abort(struct{ netpoll.Connection }{}), netpoll.ErrUnsupported)
	assert.ErrorIs(t, netpoll.Abort(nil), netpoll.ErrUnsupported)
	assert.ErrorContains(t, netpoll.AbortAll(nil), "AbortAll needs a loop from NewEventLoop")
}
