package test

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// These tests check that what one buffer leaves in pooled memory never shows through another.

func TestMallocIsZeroed(t *testing.T) {
	check := func(t *testing.T, w netpoll.Writer) {
		malloc := func(n int) {
			t.Helper()
			p, err := w.Malloc(n)
			require.NoError(t, err)
			testkit.SameBytes(t, make([]byte, n), p[:cap(p)])
			soil(p)
		}
		for _, n := range []int{32, 3000, 70_000} {
			soilPool()
			malloc(n)
			require.NoError(t, w.MallocAck(1))
			malloc(n - 1) // the bytes that were just dropped
			require.NoError(t, w.WriteDirect([]byte("between"), n/2))
			require.NoError(t, w.MallocAck(w.MallocLen()-n/4))
			malloc(n / 4)
			require.NoError(t, w.Append(bufferOf(t, "appended")))
			malloc(n)
			require.NoError(t, w.MallocAck(0))
		}
	}
	t.Run("LinkBuffer", func(t *testing.T) { check(t, netpoll.NewLinkBuffer()) })
	t.Run("NewWriter", func(t *testing.T) { check(t, netpoll.NewWriter(io.Discard)) })
	t.Run("Connection", func(t *testing.T) {
		c, _ := testkit.CheckedPair(t)
		check(t, c.Writer())
	})
}

func TestWriteSendsZerosForAnUnfilledMalloc(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	soilPool()
	_, err := c.Writer().Malloc(32)
	require.NoError(t, err)
	testkit.Send(t, c, "ping")
	testkit.Expect(t, peer, append(make([]byte, 32), "ping"...))
}

// An idleReader counts n bytes that it never fills in.
type idleReader struct{ n int }

func (r *idleReader) Read(p []byte) (int, error) {
	n := min(r.n, len(p))
	if r.n -= n; r.n == 0 {
		return n, io.EOF
	}
	return n, nil
}

func TestSourcesAreGivenZeroedMemory(t *testing.T) {
	const n = 20_000
	t.Run("NewReader", func(t *testing.T) {
		soilPool()
		testkit.ExpectNext(t, netpoll.NewReader(&idleReader{n}), make([]byte, n))
	})
	t.Run("ReadFrom", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		soilPool()
		_, err := io.Copy(c, &idleReader{n})
		require.NoError(t, err)
		testkit.Expect(t, peer, make([]byte, n))
	})
	t.Run("a listener's wrapper", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s := testkit.ServeOn(t, testkit.WrappingListener(t, func(c net.Conn) net.Conn {
			soilPool()
			return idleConn{c, &idleReader{n}}
		}), testkit.Echo)
		testkit.Expect(t, testkit.DialNet(t, s.Addr), make([]byte, n))
	})
}

type idleConn struct {
	net.Conn
	r *idleReader
}

func (c idleConn) Read(p []byte) (int, error) { return c.r.Read(p) }

// A spareMeter adds up the capacity beyond the bytes that are written to it.
type spareMeter struct{ spare int }

func (m *spareMeter) Write(p []byte) (int, error) {
	m.spare += cap(p) - len(p)
	return len(p), nil
}

func TestNoSliceHasSpareCapacity(t *testing.T) {
	t.Run("Reader", func(t *testing.T) {
		b := bufferOf(t, []byte("one\ntwo"), testkit.Pattern(5000), []byte("three"))
		must := func(p []byte, err error) []byte {
			require.NoError(t, err)
			return p
		}
		for i, p := range append(b.GetBytes(nil), must(b.Until('\n')), must(b.Peek(1)), must(b.ReadBinary(1)), must(b.Next(9)), b.Bytes()) {
			assert.Equal(t, len(p), cap(p), "slice %d", i)
		}
	})
	t.Run("NewWriter", func(t *testing.T) {
		var m spareMeter
		testkit.Send(t, netpoll.NewIOWriter(netpoll.NewWriter(&m)), "short")
		assert.Zero(t, m.spare)
	})
	t.Run("WriteTo", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		sendAndHangUp(t, peer, []byte("short"))
		var m spareMeter
		expectCopied(t, goCopy(&m, c), len("short"))
		assert.Zero(t, m.spare)
	})
	t.Run("Datagram", func(t *testing.T) {
		_, client := datagramPair(t, func(_ context.Context, d *netpoll.Datagram) { _ = d.Reply(d.Data[:cap(d.Data)]) })
		datagramRoundTrip(t, client, []byte("short"))
	})
}
