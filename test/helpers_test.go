package test

import (
	"context"
	"io"
	"math"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// eachConnection runs test on every kind of connection, with package net at the other end.
func eachConnection(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	t.Helper()
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		t.Run("dialled", func(t *testing.T) {
			c, peer := testkit.Pair(t, network)
			test(t, c, peer)
		})
		t.Run("accepted", func(t *testing.T) {
			c, peer := testkit.AcceptedPair(t, network)
			test(t, c, peer)
		})
		t.Run("served", func(t *testing.T) {
			c, peer := servedPair(t, testkit.Listen(t, network), nil)
			test(t, c, peer)
		})
	})
}

// servedPair returns a connection that an EventLoop accepted, and its peer.
func servedPair(t *testing.T, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) (netpoll.Connection, net.Conn) {
	t.Helper()
	prepared := make(chan netpoll.Connection, 1)
	server := testkit.ServeOn(t, ln, on, append(opts, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		prepared <- c
		return nil
	}))...)
	peer := testkit.DialNet(t, server.Addr)
	c := testkit.Await(t, prepared)
	t.Cleanup(func() { _ = c.Close() })
	return c, peer
}

// assertSameValue is assert.Same without its dump of a live connection, which would be a data race.
func assertSameValue(t *testing.T, want, got any) {
	t.Helper()
	assert.True(t, want == got, "want this very %T, got a %T", want, got)
}

// goSkip waits for n bytes on another goroutine.
func goSkip(c netpoll.Connection, n int) <-chan error {
	return testkit.Go(func() error { return c.Reader().Skip(n) })
}

func sendAndHangUp(t *testing.T, peer net.Conn, data []byte) {
	t.Helper()
	testkit.Send(t, peer, data)
	require.NoError(t, peer.Close())
}

// bufferOf returns a LinkBuffer in which the pieces are readable. Long pieces
// are aliased, so each lies in a block of its own.
func bufferOf[T string | []byte](tb testing.TB, pieces ...T) *netpoll.LinkBuffer {
	tb.Helper()
	b := netpoll.NewLinkBuffer()
	for _, piece := range pieces {
		testkit.Pend(tb, b, piece)
	}
	require.NoError(tb, b.Flush())
	return b
}

// scribbleOnPool overwrites recently freed blocks, which exposes one freed too early.
func scribbleOnPool(tb testing.TB) {
	tb.Helper()
	b := netpoll.NewLinkBuffer()
	for size := 256; size <= 128<<10; size *= 2 {
		for i := 0; i < 4; i++ {
			p, err := b.Malloc(size)
			require.NoError(tb, err)
			clear(p)
		}
	}
	require.NoError(tb, b.Close())
}

// sizedReads are the Reader methods that take a length, reduced to the size of their result.
var sizedReads = map[string]func(r netpoll.Reader, n int) (int, error){
	"Next":       func(r netpoll.Reader, n int) (int, error) { p, err := r.Next(n); return len(p), err },
	"Peek":       func(r netpoll.Reader, n int) (int, error) { p, err := r.Peek(n); return len(p), err },
	"Skip":       func(r netpoll.Reader, n int) (int, error) { return 0, r.Skip(n) },
	"ReadString": func(r netpoll.Reader, n int) (int, error) { s, err := r.ReadString(n); return len(s), err },
	"ReadBinary": func(r netpoll.Reader, n int) (int, error) { p, err := r.ReadBinary(n); return len(p), err },
	"Slice": func(r netpoll.Reader, n int) (int, error) {
		child, err := r.Slice(n)
		if err != nil {
			return 0, err
		}
		return child.Len(), child.(io.Closer).Close()
	},
}

// checkImpossibleLengths wants r to hold "abc", and leaves it so.
func checkImpossibleLengths(t *testing.T, r netpoll.Reader, tooLong ...int) {
	t.Helper()
	for name, read := range sizedReads {
		for _, n := range []int{0, -1, math.MinInt} {
			got, err := read(r, n)
			assert.NoError(t, err, "%s(%d)", name, n)
			assert.Zero(t, got, "%s(%d)", name, n)
		}
		for _, n := range tooLong {
			allocated := testkit.AllocatedBy(func() {
				got, err := read(r, n)
				assert.Error(t, err, "%s(%d)", name, n)
				assert.Zero(t, got, "%s(%d)", name, n)
			})
			assert.Less(t, allocated, int64(1<<20), "%s(%d) allocated ahead of the data", name, n)
		}
		require.Equal(t, 3, r.Len(), "%s consumed", name)
	}
}

// socketErrno gives the errno that this system's sockets report.
func socketErrno(posix, winsock syscall.Errno) syscall.Errno {
	if runtime.GOOS == "windows" {
		return winsock
	}
	return posix
}

func requireNetTimeout(t *testing.T, err error, sentinel syscall.Errno) {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Implements(t, (*net.Error)(nil), err)
	require.True(t, os.IsTimeout(err))
}

// alsoServe has s serve one more listener, and delivers that Serve's result.
func alsoServe(s *testkit.Server, ln net.Listener) <-chan error {
	return testkit.Go(func() error { return s.Serve(ln) })
}
