package test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestServeEchoesOnEveryKindOfListener(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		created, err := netpoll.CreateListener(network, testkit.Address(t, network))
		require.NoError(t, err)
		converted, err := netpoll.ConvertListener(testkit.ListenNet(t, network))
		require.NoError(t, err)
		for _, ln := range []net.Listener{created, converted, testkit.Listen(t, network), testkit.ListenNet(t, network)} {
			server := testkit.ServeOn(t, ln, testkit.Echo, netpoll.Option{})
			c := testkit.DialNet(t, server.Addr)
			for _, size := range []int{1, 4096, 4097, 2 << 20} {
				testkit.RoundTrip(t, c, testkit.Overflow()[:size])
			}

			require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, server)))
			testkit.ExpectClosed(t, c)
			_, err = ln.Accept()
			assert.ErrorIs(t, err, net.ErrClosed, "Shutdown closes a %T", ln)
		}
	})
}

func TestShutdownEndsServeAtOnceAndWaitsForHandlers(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	released, release := testkit.Gate(t)
	server := testkit.Serve(t, d.onByteThen(released), d.closes())
	testkit.Send(t, testkit.DialNet(t, server.Addr), "a")
	d.expect(t, "a")

	stopped := testkit.GoShutdown(t, server)
	require.NoError(t, testkit.Await(t, server.Served))
	testkit.Quiet(t, stopped, "return of Shutdown while a handler runs")
	release()
	require.NoError(t, testkit.Await(t, stopped))
	assert.Len(t, d, 1, "close callbacks precede Shutdown's return")
}

// foreignListeners make a listener that is not ours, and a way to dial it.
var foreignListeners = map[string]func(*testing.T) (net.Listener, func() net.Conn){
	"in memory": testkit.MemoryListener,
	"TLS over package net": func(t *testing.T) (net.Listener, func() net.Conn) {
		return tlsListener(t, testkit.ListenNet(t, "tcp"))
	},
	"TLS over ours": func(t *testing.T) (net.Listener, func() net.Conn) {
		return tlsListener(t, testkit.Listen(t, "tcp"))
	},
	"filter": func(t *testing.T) (net.Listener, func() net.Conn) {
		inner := testkit.ListenNet(t, "tcp")
		return testkit.AcceptWith(inner, inner.Accept), func() net.Conn { return testkit.DialNet(t, inner.Addr()) }
	},
}

func tlsListener(t *testing.T, inner net.Listener) (net.Listener, func() net.Conn) {
	server, client := testkit.TLSConfigs(t)
	return tls.NewListener(inner, server), func() net.Conn { return tls.Client(testkit.DialNet(t, inner.Addr()), client) }
}

func TestServeOnForeignListeners(t *testing.T) {
	for name, open := range foreignListeners {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			d := newDiary()
			ln, dial := open(t)
			server := testkit.ServeOn(t, ln, testkit.Echo, d.closes(), netpoll.WithOnDisconnect(d.onDisconnect))
			silent, leaving, staying := dial(), dial(), dial() // the first holds up nobody
			testkit.RoundTrip(t, leaving, testkit.Overflow()[:300_000])
			testkit.RoundTrip(t, staying, "x")
			for _, c := range []net.Conn{leaving, silent} {
				require.NoError(t, c.Close())
				d.expect(t, "disconnect", "closed")
			}

			stopped := testkit.GoShutdown(t, server)
			testkit.ExpectClosed(t, staying)
			_ = staying.Close()
			require.NoError(t, testkit.Await(t, stopped))
		})
	}
}

func TestConnectionWithoutADescriptor(t *testing.T) {
	testkit.CheckLeaks(t)
	ln, dial := testkit.MemoryListener(t)
	connected := make(chan netpoll.Connection, 1)
	testkit.ServeOn(t, ln, nil, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		connected <- c
		return nil
	}))
	peer := dial()
	c := testkit.Await(t, connected)
	assert.Equal(t, -1, c.(netpoll.Conn).Fd())
	assert.ErrorIs(t, c.(interface{ Detach() error }).Detach(), netpoll.ErrUnsupported)
	assert.NoError(t, c.SetIdleTimeout(time.Minute))
	assert.Equal(t, peer.LocalAddr(), c.RemoteAddr())

	require.NoError(t, errors.Join(c.SetReadTimeout(testkit.Briefly), c.SetWriteTimeout(testkit.Briefly)))
	requireNetTimeout(t, testkit.Await(t, testkit.GoRead(c)), netpoll.ErrReadTimeout)
	testkit.Pend(t, c.Writer(), "kept")
	requireNetTimeout(t, c.Writer().Flush(), netpoll.ErrWriteTimeout)

	require.NoError(t, c.SetWriteTimeout(0))
	flushed := testkit.Go(c.Writer().Flush)
	testkit.Expect(t, peer, "kept")
	require.NoError(t, testkit.Await(t, flushed))

	flushed = testkit.GoOverflow(c)
	testkit.Quiet(t, flushed, "return of Flush")
	require.NoError(t, c.Close())
	assert.ErrorIs(t, testkit.Await(t, flushed), netpoll.ErrConnClosed)
}

// A meteredConn exposes every method of the socket inside it, SyscallConn and
// package net's private writev included, yet all traffic must pass through it.
type meteredConn struct {
	*net.TCPConn
	read, written, closes *atomic.Int64
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	c.written.Add(int64(len(p)))
	return c.TCPConn.Write(p)
}

func (c meteredConn) Close() error {
	c.closes.Add(1)
	return c.TCPConn.Close()
}

func (meteredConn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: "behind a proxy"} }

type meteredListener struct {
	*net.TCPListener
	read, written, closes atomic.Int64
}

func (l *meteredListener) Accept() (net.Conn, error) {
	c, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return meteredConn{c, &l.read, &l.written, &l.closes}, nil
}

func TestServeNeverBypassesAWrapper(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := &meteredListener{TCPListener: testkit.ListenNet(t, "tcp").(*net.TCPListener)}
	c, peer := testkit.ServedPair(t, ln, nil)
	assert.Equal(t, "behind a proxy", c.RemoteAddr().String())
	testkit.Send(t, peer, "in")
	testkit.Expect(t, c, "in")
	testkit.Pend(t, c.Writer(), "ot")
	require.NoError(t, errors.Join(c.Writer().WriteDirect([]byte("u"), 1), c.Writer().Flush()))
	testkit.Expect(t, peer, "out")
	require.NoError(t, c.Close())
	testkit.ExpectClosed(t, peer)
	require.NoError(t, peer.Close())

	testkit.Eventually(t, func() bool { return ln.closes.Load() == 1 }, "the wrapper's Close")
	assert.EqualValues(t, 2, ln.read.Load())
	assert.EqualValues(t, 3, ln.written.Load())
}

func TestServeOutlastsEmptyAndTemporaryAccepts(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	inner := testkit.ListenNet(t, "tcp")
	hiccups := []error{nil, nil, &net.OpError{Op: "accept", Err: os.ErrDeadlineExceeded}}
	server := testkit.ServeOn(t, testkit.AcceptWith(inner, func() (_ net.Conn, err error) {
		if len(hiccups) == 0 {
			return inner.Accept()
		}
		err, hiccups = hiccups[0], hiccups[1:]
		return nil, err
	}), testkit.Echo)
	testkit.RoundTrip(t, testkit.DialNet(t, server.Addr), "x")
}

func TestServeReportsABrokenListener(t *testing.T) {
	testkit.CheckLeaks(t)
	server := testkit.ServeOn(t, testkit.AcceptWith(testkit.ListenNet(t, "tcp"), func() (net.Conn, error) {
		return nil, io.ErrUnexpectedEOF
	}), testkit.Echo)
	assert.ErrorIs(t, testkit.Await(t, server.Served), io.ErrUnexpectedEOF)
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
		testkit.ExpectRest(t, peer, nil)
	})
}

func TestOneLoopServesSeveralListeners(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.Serve(t, testkit.Echo)
	second, third := testkit.ListenNet(t, "tcp"), testkit.Listen(t, "unix")
	secondServed, thirdServed := s.AlsoServe(second), s.AlsoServe(third)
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
		testkit.ExpectRest(t, peer, nil)
	}
}
