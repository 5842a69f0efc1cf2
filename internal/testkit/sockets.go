package testkit

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
)

const loopback = "127.0.0.1:0"

// EachNetwork runs test over TCP and over unix sockets, with a leak check.
func EachNetwork(t *testing.T, test func(t *testing.T, network string)) {
	t.Helper()
	for _, network := range []string{"tcp", "unix"} {
		network := network
		t.Run(network, func(t *testing.T) {
			CheckLeaks(t)
			test(t, network)
		})
	}
}

// Address returns a free local address to listen on. It skips the test where
// package net itself cannot listen: without IPv6, or on unix sockets under Wine.
func Address(tb testing.TB, network string) string {
	tb.Helper()
	switch network {
	case "tcp", "tcp4":
		return loopback
	case "tcp6":
		return available(tb, network, "[::1]:0")
	}
	dir, err := os.MkdirTemp("", "np") // TempDir can be too long for a socket's name
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "s")
	if network == "unixpacket" || runtime.GOOS == "windows" {
		return available(tb, network, path)
	}
	return path
}

func available(tb testing.TB, network, address string) string {
	tb.Helper()
	ln, err := net.Listen(network, address)
	if err != nil {
		tb.Skipf("this system has no %s: %v", network, err)
	}
	require.NoError(tb, ln.Close())
	return address
}

// Listen opens one of our listeners on a free address until the test ends.
func Listen(tb testing.TB, network string) net.Listener {
	tb.Helper()
	ln, err := netpoll.Listen(network, Address(tb, network))
	return keep(tb, ln, err)
}

// ListenNet is Listen with package net's listener.
func ListenNet(tb testing.TB, network string) net.Listener {
	tb.Helper()
	ln, err := net.Listen(network, Address(tb, network))
	return keep(tb, ln, err)
}

// Accept takes ln's next connection, with deadlines unset, until the test ends.
func Accept(tb testing.TB, ln net.Listener) net.Conn {
	tb.Helper()
	var c net.Conn
	err := Await(tb, Go(func() (err error) {
		c, err = ln.Accept()
		return err
	}))
	return keep(tb, c, err)
}

// Dial opens one of our connections until the test ends.
func Dial(tb testing.TB, addr net.Addr, opts ...netpoll.Option) netpoll.Connection {
	tb.Helper()
	c, err := netpoll.Dial(Context(tb), addr.Network(), addr.String(), opts...)
	return keep(tb, c, err)
}

// DialNet opens a connection of package net's until the test ends. Its deadline ends a hang.
func DialNet(tb testing.TB, addr net.Addr) net.Conn {
	tb.Helper()
	c, err := net.DialTimeout(addr.Network(), addr.String(), Hang)
	return bounded(tb, keep(tb, c, err))
}

// Pair returns a dialled connection of ours and its peer, which is package net's.
func Pair(tb testing.TB, network string, opts ...netpoll.Option) (c netpoll.Connection, peer net.Conn) {
	tb.Helper()
	ln := ListenNet(tb, network)
	c = Dial(tb, ln.Addr(), opts...)
	return c, bounded(tb, Accept(tb, ln))
}

// AcceptedPair is Pair with our connection coming from a listener's Accept.
func AcceptedPair(tb testing.TB, network string) (c netpoll.Connection, peer net.Conn) {
	tb.Helper()
	ln := Listen(tb, network)
	peer = DialNet(tb, ln.Addr())
	return Accept(tb, ln).(netpoll.Connection), peer
}

// A Server is a running EventLoop.
type Server struct {
	netpoll.EventLoop
	Listener net.Listener
	Addr     net.Addr
	Served   <-chan error // delivers Serve's result, then nil for ever
}

// Serve runs an EventLoop on a free TCP port.
func Serve(tb testing.TB, on netpoll.OnRequest, opts ...netpoll.Option) *Server {
	tb.Helper()
	return ServeOn(tb, Listen(tb, "tcp"), on, opts...)
}

// ServeOn runs an EventLoop on ln. When the test ends, Shutdown and Serve must both give nil.
func ServeOn(tb testing.TB, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) *Server {
	tb.Helper()
	loop, err := netpoll.NewEventLoop(on, opts...)
	require.NoError(tb, err)
	served := make(chan error, 1)
	s := &Server{EventLoop: loop, Listener: ln, Addr: ln.Addr(), Served: served}
	go func() {
		served <- loop.Serve(ln)
		close(served)
	}()
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Hang)
		defer cancel()
		assert.NoError(tb, loop.Shutdown(ctx), "Shutdown")
		assert.NoError(tb, Await(tb, s.Served), "Serve")
	})
	return s
}

// AlsoServe has s serve one more listener, and delivers that Serve's result.
func (s *Server) AlsoServe(ln net.Listener) <-chan error {
	return Go(func() error { return s.Serve(ln) })
}

// Echo is a handler that sends back whatever is buffered.
func Echo(_ context.Context, c netpoll.Connection) error {
	r, w := c.Reader(), c.Writer()
	p, err := r.Next(r.Len())
	if err != nil {
		return err
	}
	if _, err = w.WriteBinary(p); err != nil {
		return err
	}
	if err = w.Flush(); err != nil {
		return err
	}
	return r.Release()
}

// Send writes all of data.
func Send[T string | []byte](tb testing.TB, w io.Writer, data T) {
	tb.Helper()
	_, err := w.Write([]byte(data))
	require.NoError(tb, err)
}

// Expect reads len(want) bytes and compares them.
func Expect[T string | []byte](tb testing.TB, r io.Reader, want T) {
	tb.Helper()
	got := make([]byte, len(want))
	require.NoError(tb, Await(tb, Go(func() error {
		_, err := io.ReadFull(r, got)
		return err
	})))
	SameBytes(tb, []byte(want), got)
}

// RoundTrip checks that c's peer echoes data of any size.
func RoundTrip[T string | []byte](tb testing.TB, c io.ReadWriter, data T) {
	tb.Helper()
	sent := Go(func() error {
		_, err := c.Write([]byte(data))
		return err
	})
	Expect(tb, c, data)
	require.NoError(tb, Await(tb, sent))
}

// ExpectClosed checks that the next thing from c's peer is FIN or a reset.
func ExpectClosed(tb testing.TB, c io.Reader) {
	tb.Helper()
	err := Await(tb, Go(func() error {
		_, err := c.Read(make([]byte, 1))
		return err
	}))
	require.Error(tb, err, "got data, not the end")
	require.NotErrorIs(tb, err, os.ErrDeadlineExceeded)
}

// SameBytes compares without printing megabytes.
func SameBytes(tb testing.TB, want, got []byte) {
	tb.Helper()
	if bytes.Equal(want, got) {
		return
	}
	i := 0
	for i < min(len(want), len(got)) && want[i] == got[i] {
		i++
	}
	tb.Fatalf("want %d bytes, got %d; from offset %d want %.40q, got %.40q", len(want), len(got), i, want[i:], got[i:])
}

// CloseWrite sends FIN on a connection of ours or of package net's.
func CloseWrite(tb testing.TB, c net.Conn) {
	tb.Helper()
	require.NoError(tb, c.(interface{ CloseWrite() error }).CloseWrite())
}

// Reset aborts a TCP connection of package net's.
func Reset(tb testing.TB, c net.Conn) {
	tb.Helper()
	require.NoError(tb, c.(*net.TCPConn).SetLinger(0))
	require.NoError(tb, c.Close())
}

// Context ends with the test, or with a hang.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Hang)
	tb.Cleanup(cancel)
	return ctx
}

func keep[T io.Closer](tb testing.TB, c T, err error) T {
	tb.Helper()
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = c.Close() })
	return c
}

func bounded(tb testing.TB, c net.Conn) net.Conn {
	tb.Helper()
	require.NoError(tb, c.SetDeadline(time.Now().Add(Hang)))
	return c
}
