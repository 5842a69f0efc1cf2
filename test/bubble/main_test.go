//go:build go1.25

// Package bubble tests the library under package testing/synctest.
package bubble

import (
	"bytes"
	"context"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var lines = netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")})

func shout(_ context.Context, c netpoll.Connection) error {
	line, err := c.Reader().Next(netpoll.FrameSize(c))
	if err != nil {
		return err
	}
	return testkit.FlushBytes(c, bytes.ToUpper(line))
}

// pipe adopts one end of a net.Pipe, and closes both when the test ends.
func pipe(t *testing.T, options ...netpoll.Option) (c netpoll.Connection, peer net.Conn) {
	t.Helper()
	ours, peer := net.Pipe()
	c, err := netpoll.Adopt(ours, options...)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = c.Close(), peer.Close() })
	return c, peer
}

func expectShout(t *testing.T, peer net.Conn) {
	t.Helper()
	testkit.Send(t, peer, "hel")
	testkit.Send(t, peer, "lo\n")
	testkit.Expect(t, peer, "HELLO\n")
}

// inBubble runs test as a subtest, in a bubble of its own.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
