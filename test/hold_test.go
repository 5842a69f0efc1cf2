package test

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// holdRequests returns a connection whose handler has consumed n requests, and a release for each.
func holdRequests(t *testing.T, n int, opts ...netpoll.Option) (s *testkit.WatchedServer, c netpoll.Connection, peer net.Conn, releases []func()) {
	t.Helper()
	held := make(chan func(), n)
	s = testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		defer func(release func()) { held <- release }(netpoll.Hold(c))
		return c.Reader().Skip(1)
	}, opts...)
	c, peer = s.Connect(t)
	testkit.Send(t, peer, make([]byte, n))
	for len(releases) < n {
		releases = append(releases, testkit.Await(t, held))
	}
	return s, c, peer, releases
}

func TestHoldKeepsAConnectionOpenUntilTheLastRelease(t *testing.T) {
	for name, tc := range map[string]struct {
		end   func(*testing.T, *testkit.WatchedServer, net.Conn)
		cause error
	}{
		"half-close": {func(t *testing.T, _ *testkit.WatchedServer, peer net.Conn) { testkit.CloseWrite(t, peer) }, io.EOF},
		"Shutdown":   {func(t *testing.T, s *testkit.WatchedServer, _ net.Conn) { testkit.BeginShutdown(t, s.Server) }, netpoll.ErrShutdown},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s, c, peer, releases := holdRequests(t, 2)
			tc.end(t, s, peer)
			for _, release := range releases {
				testkit.Quiet(t, s.Causes, "close of a held connection")
				testkit.Send(t, c, "reply.")
				release()
			}
			testkit.ExpectRest(t, peer, []byte("reply.reply."))
			require.ErrorIs(t, testkit.Await(t, s.Causes), tc.cause)
		})
	}
}

func TestShutdownWaitsForAHold(t *testing.T) {
	testkit.CheckLeaks(t)
	s, _, _, releases := holdRequests(t, 1)
	done := testkit.BeginShutdown(t, s.Server)
	testkit.Quiet(t, done, "end of Shutdown")
	releases[0]()
	require.NoError(t, testkit.Await(t, done))
}

func TestMaxIdleTimeStartsAgainWhenAHoldEnds(t *testing.T) {
	testkit.CheckLeaks(t)
	held := make(chan func(), 1)
	// OnConnect holds it, as a request might arrive after the idle time on a loaded machine.
	s := testkit.ServeWatched(t, nil, netpoll.WithMaxIdleTime(shortIdleTime),
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			held <- netpoll.Hold(c)
			return ctx
		}))
	s.Connect(t)
	release := testkit.Await(t, held)
	time.Sleep(shortIdleTime)
	testkit.Quiet(t, s.Causes, "close of a held connection")

	released := time.Now()
	release()
	require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrMaxIdleTime)
	assert.GreaterOrEqual(t, time.Since(released), shortIdleTime)
}

func TestCloseDoesNotWaitForAHold(t *testing.T) {
	testkit.CheckLeaks(t)
	s, c, peer, releases := holdRequests(t, 1)
	require.NoError(t, c.Close())
	require.ErrorIs(t, testkit.Await(t, s.Causes), net.ErrClosed)
	testkit.ExpectClosed(t, peer)
	require.NoError(t, s.Shutdown(testkit.Context(t)))

	releases[0]()
	netpoll.Hold(c)()
	testkit.Quiet(t, s.Causes, "second teardown")
}

func TestBadFrameWaitsForAHeldReply(t *testing.T) {
	testkit.CheckLeaks(t)
	held := make(chan func(), 1)
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		held <- netpoll.Hold(c)
		return c.Reader().Skip(netpoll.FrameSize(c))
	}, netpoll.WithFramer(netpoll.LengthField{Width: 1}), netpoll.WithMaxMessageSize(16))
	c, peer := s.Connect(t)
	testkit.Send(t, peer, "\x01a\xff")
	release := testkit.Await(t, held)
	testkit.Quiet(t, s.Causes, "a close")
	testkit.Send(t, c, "reply")
	release()
	testkit.ExpectRest(t, peer, []byte("reply"))
	require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrMessageTooLarge)
}
