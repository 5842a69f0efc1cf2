package linger

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/testkit"
)

// expectReset checks that r delivers at least atLeast bytes and then a reset.
func expectReset(t *testing.T, r io.Reader, atLeast int) {
	t.Helper()
	n, err := io.Copy(io.Discard, r)
	require.ErrorIs(t, err, syscall.ECONNRESET)
	require.GreaterOrEqual(t, n, int64(atLeast))
}

// eachKindOfTCP runs test on a served connection of each transport.
func eachKindOfTCP(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	t.Helper()
	server, client := testkit.TLSConfigs(t)
	for name, connect := range map[string]func(*testing.T) (netpoll.Connection, net.Conn){
		"plain": func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "tcp") },
		"TLS": func(t *testing.T) (netpoll.Connection, net.Conn) {
			c, peer, _ := testkit.TLSPair(t, server, client)
			return c, peer
		},
		"wrapped": func(t *testing.T) (netpoll.Connection, net.Conn) {
			ln := testkit.WrappingListener(t, func(c net.Conn) net.Conn { return struct{ net.Conn }{c} })
			return testkit.ServeWatchedOn(t, ln, nil).Connect(t)
		},
		"tls.NewListener": func(t *testing.T) (netpoll.Connection, net.Conn) {
			c, peer := testkit.ServeWatchedOn(t, tls.NewListener(testkit.ListenNet(t, "tcp"), server), nil).Connect(t)
			secured := tls.Client(peer, client)
			require.NoError(t, secured.Handshake())
			return c, secured
		},
	} {
		connect := connect
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := connect(t)
			defer c.Close()
			test(t, c, peer)
		})
	}
}

func TestFlushThatIsCutShortEndsWithAReset(t *testing.T) {
	for name, cut := range map[string]func(*testing.T, netpoll.Connection){
		"by Close": func(t *testing.T, c netpoll.Connection) {
			flushed := testkit.GoOverflow(c)
			testkit.Eventually(t, func() bool { return strings.Contains(testkit.Stacks(), "(*connection).transmit(") }, "the Flush to begin")
			require.NoError(t, c.Close())
			require.ErrorIs(t, testkit.Await(t, flushed), net.ErrClosed)
		},
		"by a timeout": func(t *testing.T, c netpoll.Connection) {
			require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
			require.ErrorIs(t, testkit.FlushBytes(c, testkit.Overflow()), netpoll.ErrWriteTimeout)
			require.NoError(t, c.Close())
		},
	} {
		cut := cut
		t.Run(name, func(t *testing.T) {
			eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
				require.NoError(t, testkit.FlushBytes(c, make([]byte, pastPeersWindow))) // which must still arrive
				cut(t, c)
				expectReset(t, peer, pastPeersWindow)
			})
		})
	}
}

func TestRetriedFlushEndsCleanly(t *testing.T) {
	c, peer := testkit.CheckedPair(t, netpoll.WithWriteTimeout(testkit.Briefly))
	require.ErrorIs(t, testkit.FlushBytes(c, testkit.Overflow()), netpoll.ErrWriteTimeout)
	require.NoError(t, c.SetWriteTimeout(0))
	flushed := testkit.Go(func() error { defer c.Close(); return c.Writer().Flush() })
	testkit.ExpectRest(t, peer, testkit.Overflow())
	require.NoError(t, testkit.Await(t, flushed))
}

func TestLingerThatRunsOutNeverEndsCleanlyShortOfData(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		limits.SetStall(time.Millisecond)
		eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
			sent, open := testkit.WriteUntilBlocked(t, c), netpoll.ReadStats().Open
			require.NoError(t, c.Close())
			testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open < open }, "lingering to end")
			time.Sleep(testkit.Moment) // a wrapper is closed in the background
			if got, err := io.ReadAll(peer); err == nil {
				testkit.SameBytes(t, sent, got)
			} else {
				require.ErrorIs(t, err, syscall.ECONNRESET)
			}
		})
	})
}

func TestZeroLingerResetsAtOnce(t *testing.T) {
	eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		if testkit.DescriptorOf(c) < 0 {
			t.Skip("the descriptor is out of reach")
		}
		setLinger(t, c, 0)
		testkit.WriteUntilBlocked(t, c)
		descriptors := testkit.Descriptors()
		require.NoError(t, c.Close())
		awaitDescriptors(t, descriptors-1) // a poller may still be using it; lingering would outlast this wait
		expectReset(t, peer, 0)
	})
}

func TestResetEndsAConnectionThatIsPausedAtItsMessageLimit(t *testing.T) {
	const limit = 4 * kiB
	data := testkit.Pattern(8 * limit)
	pause := func(t *testing.T) (*testkit.WatchedServer, netpoll.Connection, net.Conn) {
		t.Helper()
		s := testkit.ServeWatched(t, nil, netpoll.WithReadBufferLimit(limit), netpoll.WithMaxMessageSize(limit),
			netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { return ctx }))
		c, peer := s.Connect(t)
		testkit.Send(t, peer, data)
		testkit.AwaitBuffered(t, c, limit)
		return s, c, peer
	}
	t.Run("at once", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s, _, peer := pause(t)
		testkit.Reset(t, peer)
		assert.ErrorIs(t, testkit.Await(t, s.Causes), syscall.ECONNRESET)
	})
	t.Run("after FIN, once nobody reads", func(t *testing.T) {
		testkit.InOwnProcess(t, func() {
			limits.SetStall(time.Millisecond)
			s, _, peer := pause(t)
			testkit.CloseWrite(t, peer)
			testkit.Quiet(t, s.Causes, "close")
			testkit.Reset(t, peer)
			s.AwaitClose(t)
		})
	})
	t.Run("after FIN, not under a reader", func(t *testing.T) {
		testkit.CheckLeaks(t)
		_, c, peer := pause(t)
		require.NoError(t, peer.Close())
		testkit.Eventually(t, func() bool { _, err := c.Write([]byte("x")); return err != nil }, "the reset")
		testkit.ExpectRest(t, struct{ io.Reader }{c}, data)
	})
}
