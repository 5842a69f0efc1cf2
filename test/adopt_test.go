package test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// netPair returns the two ends of a connection of package net's.
func netPair(t *testing.T, network string) (conn, peer net.Conn) {
	ln := testkit.ListenNet(t, network)
	peer = testkit.DialNet(t, ln.Addr())
	return unmanaged(t, ln), peer
}

// unmanaged accepts a connection that no cleanup closes, so that a leak check sees whether Adopt does.
func unmanaged(t *testing.T, ln net.Listener) net.Conn {
	conn, err := ln.Accept()
	require.NoError(t, err)
	return conn
}

func pipePair(t *testing.T) (conn, peer net.Conn) {
	conn, peer = net.Pipe()
	require.NoError(t, peer.SetDeadline(time.Now().Add(testkit.Hang)))
	t.Cleanup(func() { _ = peer.Close() })
	return conn, peer
}

func mustAdopt(t *testing.T, conn net.Conn, opts ...netpoll.Option) netpoll.Connection {
	t.Helper()
	c, err := netpoll.Adopt(conn, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// eachAdoptable runs test on every kind of net.Conn. polled says that it is to move to a poller.
func eachAdoptable(t *testing.T, test func(t *testing.T, conn, peer net.Conn, polled bool)) {
	run := func(name string, polled bool, pair func(t *testing.T) (conn, peer net.Conn)) {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			conn, peer := pair(t)
			test(t, conn, peer, polled && !testkit.Portable)
		})
	}
	run("tcp", true, func(t *testing.T) (net.Conn, net.Conn) { return netPair(t, "tcp") })
	run("unix", true, func(t *testing.T) (net.Conn, net.Conn) { return netPair(t, "unix") })
	run("Connection", true, func(t *testing.T) (net.Conn, net.Conn) { return testkit.AcceptedPair(t, "tcp") })
	run("pipe", false, pipePair)
	run("wrapper", false, func(t *testing.T) (net.Conn, net.Conn) {
		conn, peer := netPair(t, "tcp")
		return struct{ net.Conn }{conn}, peer
	})
	run("tls.Conn", false, func(t *testing.T) (net.Conn, net.Conn) {
		server, client := testkit.TLSConfigs(t)
		conn, peer := netPair(t, "tcp")
		secure, securePeer := tls.Server(conn, server), tls.Client(peer, client)
		shaken := testkit.Go(secure.Handshake)
		require.NoError(t, errors.Join(securePeer.Handshake(), testkit.Await(t, shaken)))
		return secure, securePeer
	})
	run("Connection with TLS", false, func(t *testing.T) (net.Conn, net.Conn) {
		server, client := testkit.TLSConfigs(t)
		c, peer, _ := testkit.TLSPair(t, server, client)
		return c, peer
	})
}

func TestAdoptServesAnyConn(t *testing.T) {
	eachAdoptable(t, func(t *testing.T, conn, peer net.Conn, polled bool) {
		local, remote := conn.LocalAddr(), conn.RemoteAddr()
		require.NoError(t, conn.SetDeadline(time.Unix(1, 0)), "a deadline left behind")
		before := testkit.Goroutines()
		early := []byte("one\ntw")
		c := mustAdopt(t, conn, netpoll.WithOnRequest(testkit.EchoOneFrame), testkit.ByLine, netpoll.WithInput(early))
		soil(early)
		cause := make(chan error, 1)
		require.NoError(t, c.AddCloseCallback(func(c netpoll.Connection) error { cause <- netpoll.CloseCause(c); return nil }))
		assert.Equal(t, local, c.LocalAddr())
		assert.Equal(t, remote, c.RemoteAddr())

		testkit.Expect(t, peer, "one\n")
		testkit.Send(t, peer, "o\n")
		testkit.Expect(t, peer, "two\n")
		if !polled {
			before++
		}
		testkit.Eventually(t, func() bool { return testkit.Goroutines() <= before }, "the idle connection's goroutines to end")

		require.NoError(t, peer.Close())
		assert.Same(t, io.EOF, testkit.Await(t, cause))
	})
}

func TestAdoptedConnectionCarriesBulkDataAndCloses(t *testing.T) {
	data := testkit.Pattern(300 * kiB)
	eachAdoptable(t, func(t *testing.T, conn, peer net.Conn, _ bool) {
		c := mustAdopt(t, conn, netpoll.WithInput(data[:200*kiB]), netpoll.WithReadBufferLimit(4*kiB))
		sent := testkit.WriteInBackground(peer, data[200*kiB:])
		testkit.Expect(t, c, data)
		require.NoError(t, testkit.Await(t, sent))

		sent = testkit.Go(func() error { return errors.Join(testkit.FlushBytes(c, data), c.Close()) })
		testkit.ExpectRest(t, peer, data)
		require.NoError(t, testkit.Await(t, sent))
	})
}

// A swapCase is a wrapper that changes the bytes both ways.
type swapCase struct{ *net.TCPConn }

func swapped(p []byte) []byte {
	for i := range p {
		p[i] ^= 'a' ^ 'A'
	}
	return p
}

func (c swapCase) Write(p []byte) (int, error) { return c.TCPConn.Write(swapped([]byte(string(p)))) }

func (c swapCase) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	swapped(p[:n])
	return n, err
}

func TestAdoptNeverLooksInsideAWrapper(t *testing.T) {
	testkit.CheckLeaks(t)
	conn, peer := netPair(t, "tcp")
	c := mustAdopt(t, swapCase{conn.(*net.TCPConn)})
	testkit.Send(t, peer, "in")
	testkit.Expect(t, c, "IN")
	testkit.Send(t, c, "out")
	require.NoError(t, netpoll.CloseWrite(c))
	testkit.ExpectRest(t, peer, []byte("OUT"))
}

func TestAdoptedPipe(t *testing.T) {
	testkit.CheckLeaks(t)
	conn, peer := pipePair(t)
	c := mustAdopt(t, conn)
	assert.ErrorIs(t, netpoll.CloseWrite(c), netpoll.ErrUnsupported)

	written := testkit.WriteInBackground(c, []byte("out"))
	testkit.Quiet(t, written, "end of a write that nobody has read")
	testkit.Send(t, peer, "in") // the reading goes on meanwhile
	testkit.Expect(t, c, "in")
	testkit.Expect(t, peer, "out")
	require.NoError(t, testkit.Await(t, written))

	require.NoError(t, peer.Close())
	assert.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(c)))
	_, err := c.Write([]byte("x"))
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestAdoptedUDPSocketKeepsMessages(t *testing.T) {
	testkit.CheckLeaks(t)
	peer, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer peer.Close()
	conn, err := net.Dial("udp", peer.LocalAddr().String())
	require.NoError(t, err)
	c := mustAdopt(t, conn, netpoll.WithInput([]byte("read already")), netpoll.WithReadTimeout(testkit.Hang))

	messages := []string{"read already", "short", string(testkit.Pattern(4 * kiB))}
	for _, m := range messages[1:] {
		_, err = peer.WriteTo([]byte(m), c.LocalAddr())
		require.NoError(t, err)
	}
	testkit.AwaitBuffered(t, c, 4*kiB)
	buf := make([]byte, 8*kiB)
	for _, want := range messages {
		n, err := c.Read(buf)
		require.NoError(t, err)
		testkit.SameBytes(t, []byte(want), buf[:n])
	}
}

func TestAdoptOfAConnectionKeepsItsBytes(t *testing.T) {
	testkit.CheckLeaks(t)
	old, peer := testkit.AcceptedPair(t, "tcp")
	testkit.Send(t, peer, "abcdef")
	testkit.AwaitLen(t, old, 6)
	loan := testkit.ExpectNext(t, old.Reader(), "ab")
	testkit.Pend(t, old.Writer(), "pending ")

	mustAdopt(t, old, netpoll.WithInput(loan), netpoll.WithOnRequest(testkit.Echo))
	testkit.Send(t, peer, "gh")
	testkit.Expect(t, peer, "pending abcdefgh")
}

func TestAdoptOfAConnectionKeepsItsReset(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Winsock has errors of its own")
	}
	testkit.CheckLeaks(t)
	old, peer := testkit.AcceptedPair(t, "tcp")
	testkit.Reset(t, peer)
	c, err := netpoll.Adopt(old) // the poller may see the reset before, during or after this
	if err == nil {
		defer c.Close()
		err = testkit.Await(t, testkit.GoRead(c))
	}
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestAdoptClosesConnWhenItFails(t *testing.T) {
	testkit.CaptureLogs(t)
	server, _ := testkit.TLSConfigs(t)
	for want, opts := range map[string][]netpoll.Option{
		"WithReadBufferLimit":     {netpoll.WithReadBufferLimit(-1)},
		"LengthField.Width":       {netpoll.WithFramer(netpoll.LengthField{})},
		"needs a loop":            {netpoll.WithEventLoop(nil)},
		"not struct { netpoll.Ev": {netpoll.WithEventLoop(struct{ netpoll.EventLoop }{})},
		"a bug":                   {netpoll.WithOnPrepare(func(netpoll.Connection) context.Context { panic("a bug") })},
		"TLS handshake":           {netpoll.WithTLS(server), netpoll.WithInput([]byte("GET / HTTP/1.1\r\n"))},
	} {
		opts, want := opts, want
		t.Run(want, func(t *testing.T) {
			testkit.CheckLeaks(t)
			conn, peer := netPair(t, "tcp")
			c, err := netpoll.Adopt(conn, opts...)
			assert.ErrorContains(t, err, want)
			assert.True(t, c == nil)
			testkit.ExpectClosed(t, peer)
		})
	}
}

func TestAdoptRefusesWhatItCannotServe(t *testing.T) {
	testkit.CheckLeaks(t)
	loop := testkit.Serve(t, testkit.Echo, netpoll.WithMaxConnections(1))
	join := netpoll.WithEventLoop(loop)
	_, err := netpoll.Adopt(nil, join)
	assert.ErrorContains(t, err, "nil connection")

	conn, _ := netPair(t, "tcp")
	require.NoError(t, conn.Close())
	_, err = netpoll.Adopt(conn, join)
	assert.ErrorIs(t, err, net.ErrClosed)

	served, _ := testkit.Pair(t, "tcp", netpoll.WithOnRequest(testkit.Echo))
	_, err = netpoll.Adopt(served, join)
	assert.ErrorContains(t, err, "has a handler")
	testkit.RoundTrip(t, testkit.DialNet(t, loop.Addr), "the failures kept no seat")
}

func TestAdoptionOptionsAreRefusedElsewhere(t *testing.T) {
	loop, err := netpoll.NewEventLoop(nil)
	require.NoError(t, err)
	addr := testkit.ListenNet(t, "tcp").Addr().String()
	for _, option := range []netpoll.Option{netpoll.WithInput(nil), netpoll.WithEventLoop(loop)} {
		_, err = netpoll.NewEventLoop(nil, option)
		assert.ErrorContains(t, err, "Adopt alone")
		_, err = netpoll.Dial(testkit.Context(t), "tcp", addr, option)
		assert.ErrorContains(t, err, "Adopt alone")
	}
}

func TestWithOnRequest(t *testing.T) {
	_, peer := testkit.CheckedPair(t, netpoll.WithOnRequest(testkit.Echo))
	testkit.RoundTrip(t, peer, "on a dialled connection")
	s := testkit.Serve(t, testkit.ConsumeAll, netpoll.WithOnRequest(testkit.Echo))
	testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "in place of the loop's")
}

func TestAdoptedConnectionJoinsALoop(t *testing.T) {
	eachAdoptable(t, func(t *testing.T, conn, peer net.Conn, _ bool) {
		gate, open := testkit.Gate(t)
		s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
			<-netpoll.ShuttingDown(c)
			<-gate
			return testkit.EchoOneFrame(ctx, c)
		}, testkit.ByLine)
		c := mustAdopt(t, conn, netpoll.WithEventLoop(s), netpoll.WithInput([]byte("begun\n")))
		assertSameValue(t, c, testkit.Await(t, s.Opened))

		stopped := testkit.BeginShutdown(t, s.Server)
		testkit.Quiet(t, stopped, "end of Shutdown with a handler running")
		open()
		testkit.ExpectRest(t, peer, []byte("begun\n"))
		require.NoError(t, peer.Close())
		assert.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrShutdown)
		require.NoError(t, testkit.Await(t, stopped))

		late, latePeer := pipePair(t)
		_, err := netpoll.Adopt(late, netpoll.WithEventLoop(s))
		assert.ErrorIs(t, err, netpoll.ErrShutdown)
		testkit.ExpectClosed(t, latePeer)
	})
}

func TestAdoptsOptionsOverrideTheLoops(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, testkit.ConsumeAll, testkit.ByLine, netpoll.WithMaxMessageSize(8))
	conn, peer := netPair(t, "tcp")
	mustAdopt(t, conn, netpoll.WithOnRequest(testkit.EchoOneFrame), netpoll.WithEventLoop(s))
	testkit.RoundTrip(t, peer, "line\n")
	testkit.Send(t, peer, "past the limit")
	assert.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrMessageTooLarge)

	accepted := testkit.DialNet(t, s.Addr)
	testkit.Send(t, accepted, "dropped\n")
	testkit.CloseWrite(t, accepted)
	testkit.ExpectRest(t, accepted, nil)
}

func TestAdoptedConnectionsCountTowardsTheLimit(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithMaxConnections(1))
	conn, _ := pipePair(t)
	first := mustAdopt(t, conn, netpoll.WithEventLoop(s))

	conn, peer := pipePair(t)
	_, err := netpoll.Adopt(conn, netpoll.WithEventLoop(s))
	assert.ErrorIs(t, err, netpoll.ErrMaxConnections)
	testkit.ExpectClosed(t, peer)

	waiting := testkit.DialNet(t, s.Addr)
	testkit.Send(t, waiting, "x")
	answered := testkit.GoRead(waiting)
	testkit.Quiet(t, answered, "answer from a full server")
	require.NoError(t, first.Close())
	require.NoError(t, testkit.Await(t, answered))
}

func TestShutdownMissesNoAdoptedConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	for round := 0; round < 50; round++ {
		var open atomic.Int64
		loop, err := netpoll.NewEventLoop(testkit.ConsumeAll, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			open.Add(1)
			_ = c.AddCloseCallback(func(netpoll.Connection) error { open.Add(-1); return nil })
			return nil
		}))
		require.NoError(t, err)
		refused := testkit.Go(func() (err error) {
			for i := 0; i < 100 && err == nil; i++ {
				conn, _ := net.Pipe()
				_, err = netpoll.Adopt(conn, netpoll.WithEventLoop(loop), netpoll.WithInput([]byte("x")))
			}
			return err
		})
		for round%2 == 0 && open.Load() == 0 {
			runtime.Gosched()
		}
		require.NoError(t, loop.Shutdown(testkit.Context(t)))
		require.Zero(t, open.Load())
		if err := testkit.Await(t, refused); err != nil {
			require.ErrorIs(t, err, netpoll.ErrShutdown)
		}
		require.Zero(t, open.Load())
	}
}

func TestAdoptWithTLS(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		t.Run("both ends of a pipe", func(t *testing.T) {
			conn, peer := net.Pipe()
			accepted := testkit.Go(func() error {
				_, err := netpoll.Adopt(conn, netpoll.WithTLS(server), netpoll.WithOnRequest(testkit.Echo))
				return err
			})
			c := mustAdopt(t, peer, netpoll.WithTLS(client))
			require.NoError(t, testkit.Await(t, accepted))
			testkit.RoundTrip(t, c, "secret")
			state, _ := netpoll.ConnectionState(c)
			assert.NotEmpty(t, state.VerifiedChains)
		})
		t.Run("the loop's, after a look at the first bytes", func(t *testing.T) {
			s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server))
			conn, peer := netPair(t, "tcp")
			secure := tls.Client(peer, client)
			shaken := testkit.Go(secure.Handshake)
			sniffer := bufio.NewReaderSize(conn, 16)
			_, err := sniffer.Peek(1)
			require.NoError(t, err)
			seen, _ := sniffer.Peek(sniffer.Buffered())
			mustAdopt(t, conn, netpoll.WithEventLoop(s), netpoll.WithInput(seen))
			require.NoError(t, testkit.Await(t, shaken))
			testkit.RoundTrip(t, secure, "secret")
		})
		t.Run("a silent peer", func(t *testing.T) {
			conn, _ := pipePair(t)
			_, err := netpoll.Adopt(conn, netpoll.WithTLS(client), netpoll.WithHandshakeTimeout(testkit.Briefly))
			assert.True(t, os.IsTimeout(err), "got %v", err)
		})
	})
}
