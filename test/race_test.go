//go:build race && unix

package test

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// expectOrdered passes a variable from one goroutine to another with nothing
// between them but two bytes on the wire. The race detector judges.
func expectOrdered(t *testing.T, send func() error, from io.Reader) {
	t.Helper()
	var shared int
	received := testkit.Go(func() int {
		if _, err := io.ReadFull(from, make([]byte, 2)); err != nil {
			return 0
		}
		return shared
	})
	testkit.Quiet(t, received, "input") // so that this goroutine is last to use any lock
	shared = 1
	require.NoError(t, send())
	require.Equal(t, 1, testkit.Await(t, received))
}

func TestWriteHappensBeforeTheReadThatReceivesIt(t *testing.T) {
	write := func(c net.Conn) func() error {
		return func() error { _, err := c.Write([]byte("ab")); return err }
	}
	t.Run("Write", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		expectOrdered(t, write(c), peer)
	})
	t.Run("Read", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		expectOrdered(t, write(peer), c)
	})
	t.Run("a Flush of several blocks", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		require.NoError(t, c.Writer().WriteByte('a'))
		require.NoError(t, c.Writer().WriteDirect([]byte("b"), 0))
		expectOrdered(t, c.Writer().Flush, peer)
	})
	t.Run("a file", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		file := fileOf(t, []byte("ab"), 2)
		expectOrdered(t, func() error { _, err := io.CopyN(c, file, 2); return err }, peer)
	})
	t.Run("a relay", func(t *testing.T) {
		r := newRelay(t, "tcp")
		r.start(t)
		expectOrdered(t, write(r.sender), r.receiver)
	})
	t.Run("TLS", func(t *testing.T) {
		server, client := testkit.TLSConfigs(t)
		c, peer, _ := testkit.TLSPair(t, server, client)
		expectOrdered(t, write(c), peer)
		expectOrdered(t, write(peer), c)
	})
	t.Run("between two of ours", func(t *testing.T) {
		ln := testkit.Listen(t, "unix")
		c := testkit.Dial(t, ln.Addr())
		expectOrdered(t, write(c), testkit.Accept(t, ln).(netpoll.Connection))
	})
}
