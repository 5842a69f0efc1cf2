package test

import (
	"bytes"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestBlockedWriteOutsideAHandlerKeepsItsConnectionOpen(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *testkit.Server, net.Conn){
		"half-close": func(t *testing.T, _ *testkit.Server, peer net.Conn) { testkit.CloseWrite(t, peer) },
		"Shutdown":   func(t *testing.T, s *testkit.Server, _ net.Conn) { testkit.BeginShutdown(t, s) },
	} {
		end := end
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s := testkit.ServeWatched(t, testkit.Echo)
			c, peer := s.Connect(t)
			testkit.Send(t, peer, "x") // or Shutdown would wait for a first request
			testkit.Expect(t, peer, "x")
			testkit.Eventually(t, func() bool { return !strings.Contains(testkit.Stacks(), "testkit.Echo(") }, "the handler to return")
			written := testkit.WriteInBackground(c, testkit.Overflow())
			testkit.Eventually(t, func() bool { return strings.Contains(testkit.Stacks(), "(*connection).wait(") }, "the Write to wait")

			end(t, s.Server, peer)
			testkit.Quiet(t, written, "end of the Write")
			testkit.ExpectRest(t, peer, testkit.Overflow())
			require.NoError(t, testkit.Await(t, written))
		})
	}
}

func TestTimedOutWriteKeepsThePendingBytesAheadOfIt(t *testing.T) {
	c, peer := testkit.CheckedPair(t, netpoll.WithWriteTimeout(testkit.Briefly))
	pending := bytes.Clone(testkit.Overflow())
	testkit.Pend(t, c.Writer(), pending)
	n, err := c.Write([]byte("dropped"))
	require.ErrorIs(t, err, netpoll.ErrWriteTimeout)
	require.Zero(t, n)
	clear(pending) // it is the caller's again

	require.NoError(t, c.SetWriteTimeout(0))
	written := testkit.WriteInBackground(c, []byte("next"))
	testkit.Expect(t, peer, testkit.Overflow())
	testkit.Expect(t, peer, "next")
	require.NoError(t, testkit.Await(t, written))
}

func TestTimedOutCloseWriteResumesFromItsOwnCopy(t *testing.T) {
	c, peer := testkit.CheckedPair(t, netpoll.WithWriteTimeout(testkit.Briefly))
	pending := bytes.Clone(testkit.Overflow())
	testkit.Pend(t, c.Writer(), pending)
	require.ErrorIs(t, netpoll.CloseWrite(c), netpoll.ErrWriteTimeout)
	clear(pending) // it is the caller's again

	require.NoError(t, c.SetWriteTimeout(0))
	ended := testkit.Go(func() error { return netpoll.CloseWrite(c) })
	testkit.ExpectRest(t, peer, testkit.Overflow())
	require.NoError(t, testkit.Await(t, ended))
}
