package netpoll_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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

func setLinger(t *testing.T, c net.Conn, seconds int32) {
	t.Helper()
	require.NoError(t, unix.SetsockoptLinger(descriptorOf(c), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: seconds}))
}

// An embeddingListener wraps its connections, as one that limits their number does.
type embeddingListener struct{ net.Listener }

func (l embeddingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return struct{ net.Conn }{c}, nil
}

// eachKindOfTCP runs test on a served connection of each transport.
func eachKindOfTCP(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	t.Helper()
	server, client := tlsConfigs(t)
	for name, connect := range map[string]func(*testing.T) (netpoll.Connection, net.Conn){
		"plain": func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "tcp") },
		"TLS": func(t *testing.T) (netpoll.Connection, net.Conn) {
			c, peer, _ := tlsPair(t, server, client)
			return c, peer
		},
		"wrapped": func(t *testing.T) (netpoll.Connection, net.Conn) {
			return serveWatchedOn(t, embeddingListener{testkit.ListenNet(t, "tcp")}, nil).connect(t)
		},
		"tls.NewListener": func(t *testing.T) (netpoll.Connection, net.Conn) {
			c, peer := serveWatchedOn(t, tls.NewListener(testkit.ListenNet(t, "tcp"), server), nil).connect(t)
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
			flushed := goOverflow(c)
			testkit.Eventually(t, func() bool { return bytes.Contains(allStacks(), []byte("(*connection).transmit(")) }, "the Flush to begin")
			require.NoError(t, c.Close())
			require.ErrorIs(t, testkit.Await(t, flushed), net.ErrClosed)
		},
		"by a timeout": func(t *testing.T, c netpoll.Connection) {
			require.NoError(t, c.SetWriteTimeout(briefly))
			require.ErrorIs(t, flushBytes(c, overflow), netpoll.ErrWriteTimeout)
			require.NoError(t, c.Close())
		},
	} {
		cut := cut
		t.Run(name, func(t *testing.T) {
			eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
				require.NoError(t, flushBytes(c, make([]byte, pastPeersWindow))) // which must still arrive
				cut(t, c)
				expectReset(t, peer, pastPeersWindow)
			})
		})
	}
}

func TestRetriedFlushEndsCleanly(t *testing.T) {
	c, peer := checkedPair(t, netpoll.WithWriteTimeout(briefly))
	require.ErrorIs(t, flushBytes(c, overflow), netpoll.ErrWriteTimeout)
	require.NoError(t, c.SetWriteTimeout(0))
	flushed := testkit.Go(func() error { defer c.Close(); return c.Writer().Flush() })
	expectRest(t, peer, overflow)
	require.NoError(t, testkit.Await(t, flushed))
}

func TestLingerThatRunsOutNeverEndsCleanlyShortOfData(t *testing.T) {
	inOwnProcess(t, func() {
		limits.SetStall(time.Millisecond)
		eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
			sent, open := writeUntilBlocked(t, c), netpoll.ReadStats().Open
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

func TestLingeringOutlastsTheGapsInASlowReadersWindow(t *testing.T) {
	inOwnProcess(t, func() {
		const stall = 300 * time.Millisecond
		limits.SetStall(stall)
		l := startLingering(t)
		const piece, pieces = 16, 40 // too little to open the window
		for i := 0; i < pieces; i++ {
			testkit.Expect(t, chattyReader{l.peer}, l.sent[i*piece:][:piece])
			time.Sleep(2 * stall / pieces)
		}
		expectRest(t, l.peer, l.sent[piece*pieces:])
	})
}

func TestZeroLingerResetsAtOnce(t *testing.T) {
	eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		if descriptorOf(c) < 0 {
			t.Skip("the descriptor is out of reach")
		}
		setLinger(t, c, 0)
		writeUntilBlocked(t, c)
		descriptors := testkit.Descriptors()
		require.NoError(t, c.Close())
		assert.Equal(t, descriptors-1, testkit.Descriptors())
		expectReset(t, peer, 0)
	})
}

func TestPositiveLingerHoldsUpNobody(t *testing.T) {
	withOnePoller(t, 2, func() {
		s := testkit.Serve(t, testkit.Echo, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			setLinger(t, c, int32(2*testkit.Hang/time.Second))
			return ctx
		}))
		bystander, peer := testkit.DialNet(t, s.Addr), testkit.DialNet(t, s.Addr)
		data := testkit.Pattern(pastPeersWindow)
		testkit.Send(t, peer, data)
		testkit.Eventually(t, func() bool {
			stats := netpoll.ReadStats()
			return stats.BytesOut == pastPeersWindow && stats.BusyWorkers == 0
		}, "the echo to reach the kernel")
		testkit.CloseWrite(t, peer)
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == 1 }, "the close")
		testkit.RoundTrip(t, bystander, "x")
		expectRest(t, peer, data)
	})
}

func TestLingeringKeepsNoClientOut(t *testing.T) {
	testkit.CheckLeaks(t)
	s := serveWatched(t, testkit.Echo, netpoll.WithMaxConnections(1))
	c, slow := s.connect(t)
	sent := writeUntilBlocked(t, c)
	require.NoError(t, c.Close())
	testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "x")

	expectRest(t, slow, sent)
	testkit.Await(t, s.opened)
	testkit.DialNet(t, s.Addr)
	testkit.Quiet(t, s.opened, "second open connection")
}

func TestLingeringDescriptorsAreBounded(t *testing.T) {
	inOwnProcess(t, func() {
		const limit, clients = 128, 24
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}))
		s, reply := serveWatched(t, consumeNothing), testkit.Pattern(pastPeersWindow)
		var peers []net.Conn
		for i := 0; i < clients; i++ {
			c, peer := s.connect(t)
			testkit.Send(t, c, reply)
			require.NoError(t, c.Close())
			s.awaitClose(t)
			peers = append(peers, peer)
		}
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == limit/8 }, "an eighth of the limit to linger")
		for _, peer := range peers {
			expectRest(t, peer, reply)
		}
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == 0 }, "lingering to end")
		startLingering(t)
		assert.Equal(t, 1, netpoll.ReadStats().Open, "the room is free again")
	})
}

// vanish makes a socket ignore every packet.
func vanish(t *testing.T, c net.Conn) {
	t.Helper()
	raw, err := c.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	require.NoError(t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll)
	}))
	if err != nil {
		t.Skipf("this system has no socket filters: %v", err)
	}
}

func TestShutdownDoesNotWaitForTheEndOfOutputAlone(t *testing.T) {
	t.Run("close_notify", func(t *testing.T) {
		eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
			s := serveWatched(t, consumeAll, netpoll.WithTLS(server))
			socket := testkit.DialNet(t, s.Addr)
			peer := tls.Client(socket, client)
			require.NoError(t, peer.Handshake())
			c := testkit.Await(t, s.opened)
			testkit.Send(t, c, "ping")
			testkit.Expect(t, peer, "ping")
			testkit.Send(t, peer, "pong") // carries the acknowledgement
			vanish(t, socket)
			require.NoError(t, s.Shutdown(testkit.Context(t)))
		})
	})
	t.Run("FIN", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s := serveWatched(t, consumeAll)
		c, peer := s.connect(t)
		testkit.Send(t, peer, "x")
		vanish(t, peer)
		testkit.CloseWrite(t, c)
		require.NoError(t, s.Shutdown(testkit.Context(t)))
	})
}

func TestResetEndsAConnectionThatIsPausedAtItsMessageLimit(t *testing.T) {
	const limit = 4 * kiB
	data := testkit.Pattern(8 * limit)
	pause := func(t *testing.T) (*watchedServer, netpoll.Connection, net.Conn) {
		t.Helper()
		s := serveWatched(t, nil, netpoll.WithReadBufferLimit(limit), netpoll.WithMaxMessageSize(limit),
			netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { return ctx }))
		c, peer := s.connect(t)
		testkit.Send(t, peer, data)
		awaitBuffered(t, c, limit)
		return s, c, peer
	}
	t.Run("at once", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s, _, peer := pause(t)
		testkit.Reset(t, peer)
		assert.ErrorIs(t, testkit.Await(t, s.causes), syscall.ECONNRESET)
	})
	t.Run("after FIN, once nobody reads", func(t *testing.T) {
		inOwnProcess(t, func() {
			limits.SetStall(time.Millisecond)
			s, _, peer := pause(t)
			testkit.CloseWrite(t, peer)
			testkit.Quiet(t, s.causes, "close")
			testkit.Reset(t, peer)
			s.awaitClose(t)
		})
	})
	t.Run("after FIN, not under a reader", func(t *testing.T) {
		testkit.CheckLeaks(t)
		_, c, peer := pause(t)
		require.NoError(t, peer.Close())
		testkit.Eventually(t, func() bool { _, err := c.Write([]byte("x")); return err != nil }, "the reset")
		expectRest(t, struct{ io.Reader }{c}, data)
	})
}
