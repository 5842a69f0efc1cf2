package test

import (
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
	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/testkit"
)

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

// soilPool overwrites the blocks that the pools hold for the calling goroutine. That
// exposes a block that was freed too early, or one that is handed out without being zeroed.
func soilPool() {
	for size := 256; size <= 256*kiB; size += size / 8 { // no size class is stepped over
		var blocks [4]*block.Block
		for i := range blocks {
			blocks[i] = block.Get(size)
			soil(blocks[i].Buf)
		}
		for _, b := range blocks {
			b.Release()
		}
	}
}

// soil leaves no zero in p.
func soil(p []byte) {
	for n := copy(p, "!"); n < len(p); n *= 2 {
		copy(p[n:], p[:n])
	}
}
