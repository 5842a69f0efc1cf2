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
func Address(t testing.TB, network string) string {
	t.Helper()
	switch network {
	case "tcp", "tcp4":
		return loopback
	case "tcp6":
		return available(t, network, "[::1]:0")
	}
	dir, err := os.MkdirTemp("", "np") // t.TempDir can be too long for a socket's name
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "s")
	if network == "unixpacket" || runtime.GOOS == "windows" {
		return available(t, network, path)
	}
	return path
}

func available(t testing.TB, network, address string) string {
	t.Helper()
	ln, err := net.Listen(network, address)
	if err != nil {
		t.Skipf("this system has no %s: %v", network, err)
	}
	require.NoError(t, ln.Close())
	return address
}

// Listen opens one of our listeners on a free address until the test ends.
func Listen(t testing.TB, network string) net.Listener {
	t.Helper()
	ln, err := netpoll.Listen(network, Address(t, network))
	return keep(t, ln, err)
}

// ListenNet is Listen with package net's listener.
func ListenNet(t testing.TB, network string) net.Listener {
	t.Helper()
	ln, err := net.Listen(network, Address(t, network))
	return keep(t, ln, err)
}

// Accept takes ln's next connection, with deadlines unset, until the test ends.
func Accept(t testing.TB, ln net.Listener) net.Conn {
	t.Helper()
	var c net.Conn
	err := Await(t, Go(func() (err error) {
		c, err = ln.Accept()
		return err
	}))
	return keep(t, c, err)
}

// Dial opens one of our connections until the test ends.
func Dial(t testing.TB, addr net.Addr, opts ...netpoll.Option) netpoll.Connection {
	t.Helper()
	c, err := netpoll.Dial(Context(t), addr.Network(), addr.String(), opts...)
	return keep(t, c, err)
}

// DialNet opens a connection of package net's until the test ends. Its deadline ends a hang.
func DialNet(t testing.TB, addr net.Addr) net.Conn {
	t.Helper()
	c, err := net.DialTimeout(addr.Network(), addr.String(), Hang)
	return bounded(t, keep(t, c, err))
}

// Pair returns a dialled connection of ours and its peer, which is package net's.
func Pair(t testing.TB, network string, opts ...netpoll.Option) (c netpoll.Connection, peer net.Conn) {
	t.Helper()
	ln := ListenNet(t, network)
	c = Dial(t, ln.Addr(), opts...)
	return c, bounded(t, Accept(t, ln))
}

// AcceptedPair is Pair with our connection coming from a listener's Accept.
func AcceptedPair(t testing.TB, network string) (c netpoll.Connection, peer net.Conn) {
	t.Helper()
	ln := Listen(t, network)
	peer = DialNet(t, ln.Addr())
	return Accept(t, ln).(netpoll.Connection), peer
}

// A Server is a running EventLoop.
type Server struct {
	netpoll.EventLoop
	Listener net.Listener
	Addr     net.Addr
	Served   <-chan error // delivers Serve's result, then nil for ever
}

// Serve runs an EventLoop on a free TCP port.
func Serve(t testing.TB, on netpoll.OnRequest, opts ...netpoll.Option) *Server {
	t.Helper()
	return ServeOn(t, Listen(t, "tcp"), on, opts...)
}

// ServeOn runs an EventLoop on ln. When the test ends, Shutdown and Serve must both give nil.
func ServeOn(t testing.TB, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) *Server {
	t.Helper()
	loop, err := netpoll.NewEventLoop(on, opts...)
	require.NoError(t, err)
	served := make(chan error, 1)
	s := &Server{EventLoop: loop, Listener: ln, Addr: ln.Addr(), Served: served}
	go func() {
		served <- loop.Serve(ln)
		close(served)
	}()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Hang)
		defer cancel()
		assert.NoError(t, loop.Shutdown(ctx), "Shutdown")
		assert.NoError(t, Await(t, s.Served), "Serve")
	})
	return s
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
func Send[T string | []byte](t testing.TB, w io.Writer, data T) {
	t.Helper()
	_, err := w.Write([]byte(data))
	require.NoError(t, err)
}

// Expect reads len(want) bytes and compares them.
func Expect[T string | []byte](t testing.TB, r io.Reader, want T) {
	t.Helper()
	got := make([]byte, len(want))
	require.NoError(t, Await(t, Go(func() error {
		_, err := io.ReadFull(r, got)
		return err
	})))
	SameBytes(t, []byte(want), got)
}

// RoundTrip checks that c's peer echoes data of any size.
func RoundTrip[T string | []byte](t testing.TB, c io.ReadWriter, data T) {
	t.Helper()
	sent := Go(func() error {
		_, err := c.Write([]byte(data))
		return err
	})
	Expect(t, c, data)
	require.NoError(t, Await(t, sent))
}

// ExpectClosed checks that the next thing from c's peer is FIN or a reset.
func ExpectClosed(t testing.TB, c io.Reader) {
	t.Helper()
	err := Await(t, Go(func() error {
		_, err := c.Read(make([]byte, 1))
		return err
	}))
	require.Error(t, err, "got data, not the end")
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

// SameBytes compares without printing megabytes.
func SameBytes(t testing.TB, want, got []byte) {
	t.Helper()
	if bytes.Equal(want, got) {
		return
	}
	i := 0
	for i < min(len(want), len(got)) && want[i] == got[i] {
		i++
	}
	t.Fatalf("want %d bytes, got %d; from offset %d want %.40q, got %.40q", len(want), len(got), i, want[i:], got[i:])
}

// CloseWrite sends FIN on a connection of ours or of package net's.
func CloseWrite(t testing.TB, c net.Conn) {
	t.Helper()
	require.NoError(t, c.(interface{ CloseWrite() error }).CloseWrite())
}

// Reset aborts a TCP connection of package net's.
func Reset(t testing.TB, c net.Conn) {
	t.Helper()
	require.NoError(t, c.(*net.TCPConn).SetLinger(0))
	require.NoError(t, c.Close())
}

// Context ends with the test, or with a hang.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Hang)
	t.Cleanup(cancel)
	return ctx
}

func keep[T io.Closer](t testing.TB, c T, err error) T {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func bounded(t testing.TB, c net.Conn) net.Conn {
	t.Helper()
	require.NoError(t, c.SetDeadline(time.Now().Add(Hang)))
	return c
}
