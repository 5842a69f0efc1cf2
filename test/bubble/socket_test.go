//go:build go1.25

package bubble

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// expectRealTimeouts runs into c's timeouts, which a fake clock that stands still would never reach.
func expectRealTimeouts(t *testing.T, c netpoll.Connection) {
	t.Helper()
	require.NoError(t, c.SetReadTimeout(testkit.Briefly))
	for range 2 {
		_, err := c.Reader().Next(1)
		assert.ErrorIs(t, err, netpoll.ErrReadTimeout)
	}
	require.NoError(t, c.SetReadDeadline(time.Now().Add(testkit.Briefly)))
	first, second := testkit.GoRead(c), testkit.GoRead(c)
	assert.ErrorIs(t, <-first, os.ErrDeadlineExceeded)
	assert.ErrorIs(t, <-second, os.ErrDeadlineExceeded)
	require.NoError(t, c.SetReadTimeout(testkit.Hang))
}

func serveOn(listen func(testing.TB, string) net.Listener) func(*testing.T) {
	return func(t *testing.T) {
		handled := make(chan struct{}, 1) // which only the bubble may use
		s := testkit.ServeOn(t, listen(t, "tcp"), func(ctx context.Context, c netpoll.Connection) error {
			handled <- struct{}{}
			return shout(ctx, c)
		}, lines)
		for range 2 {
			c := testkit.Dial(t, s.Addr)
			for range 20 { // enough for a poller to take to spinning
				expectShout(t, c)
				<-handled
			}
			expectRealTimeouts(t, c)
		}
	}
}

var socketUses = map[string]func(*testing.T){
	"our listener":           serveOn(testkit.Listen),
	"package net's listener": serveOn(testkit.ListenNet),
	"a bare listener": func(t *testing.T) {
		c, peer := testkit.AcceptedPair(t, "tcp")
		expectRealTimeouts(t, c)
		testkit.Send(t, peer, "x")
		testkit.Expect(t, c, "x")
	},
	"a wrapped socket": func(t *testing.T) {
		c, err := netpoll.Adopt(struct{ net.Conn }{testkit.DialNet(t, testkit.ListenNet(t, "tcp").Addr())})
		require.NoError(t, err)
		defer c.Close()
		expectRealTimeouts(t, c)
	},
	"an idle limit": func(t *testing.T) {
		s := testkit.Serve(t, shout, netpoll.WithMaxIdleTime(testkit.Briefly))
		testkit.ExpectClosed(t, testkit.DialNet(t, s.Addr))
	},
	"a group whose member does not read": func(t *testing.T) {
		var group netpoll.Group
		c, _ := testkit.Pair(t, "tcp", netpoll.WithWriteBufferLimit(1<<20))
		require.NoError(t, group.Add(c))
		for message := make([]byte, 64<<10); c.IsActive(); {
			group.Send(message)
		}
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrWriteBufferFull)
	},
	"datagrams": func(t *testing.T) {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) { _ = d.Reply(d.Data) })
		served := testkit.Go(func() error { return loop.Serve(socket) })
		testkit.RoundTrip(t, testkit.DialNet(t, socket.LocalAddr()), "x")
		require.NoError(t, loop.Shutdown(t.Context()))
		require.NoError(t, <-served)
	},
}

func TestSocketsWorkInABubbleBeforeAndAfterOrdinaryUse(t *testing.T) {
	testkit.Isolate(t, func() { // so that a bubble is the first to use the library
		synctest.Test(t, func(t *testing.T) {
			netpoll.Initialize()
			ln, dial := testkit.MemoryListener(t)
			testkit.ServeOn(t, ln, shout, lines)
			expectShout(t, dial())
			assert.NotContains(t, testkit.Stacks(), "pollLoop", "the bubble has started a shared poller")
		})
		for range 2 {
			for name, use := range socketUses {
				inBubble(t, name, use)
			}
			c := testkit.Dial(t, testkit.Serve(t, shout, lines).Addr)
			expectShout(t, c)
			expectRealTimeouts(t, c)
		}
	})
}

func TestTimeoutOfASocketInABubbleIsNotCutShort(t *testing.T) {
	ln, start := testkit.ListenNet(t, "tcp"), time.Now()
	synctest.Test(t, func(t *testing.T) { expectRealTimeouts(t, testkit.Dial(t, ln.Addr())) })
	assert.GreaterOrEqual(t, time.Since(start), 3*testkit.Briefly)
}

func TestBubbleMayUseWhatWasOpenedOutside(t *testing.T) {
	testkit.Isolate(t, func() { // so that the bubble is the first to need a worker or a timer
		require.NoError(t, netpoll.SetNumLoops(1))
		c, peer := testkit.Pair(t, "tcp")
		synctest.Test(t, func(t *testing.T) {
			expectRealTimeouts(t, c)
			testkit.Send(t, peer, "hello\n")
			_, err := c.Reader().Peek(6)
			require.NoError(t, err)
			require.NoError(t, c.SetOnRequest(testkit.Echo))
			testkit.Expect(t, peer, "hello\n")
		})
		testkit.RoundTrip(t, peer, "the worker is still there")

		ln := testkit.Listen(t, "tcp")
		dialled := testkit.Go(func() net.Conn {
			time.Sleep(testkit.Moment) // so that Accept waits
			return testkit.DialNet(t, ln.Addr())
		})
		synctest.Test(t, func(t *testing.T) { testkit.Accept(t, ln) })
		testkit.ExpectClosed(t, testkit.Await(t, dialled))

		server := testkit.ServeOn(t, ln, shout, lines)
		client := testkit.Dial(t, server.Addr)
		expectRealTimeouts(t, client)
		time.Sleep(100 * time.Millisecond) // so that the bubble has to set the timer that stops the poller
		synctest.Test(t, func(t *testing.T) {
			expectShout(t, client)
			require.NoError(t, errors.Join(server.Shutdown(t.Context()), client.Close(), c.Close()))
		})
		testkit.Eventually(t, func() bool { return !strings.Contains(testkit.Stacks(), "pollLoop") }, "the poller to stop")
	})
}
