package listener

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMaxConnectionsPausesAccepting(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, testkit.Echo, netpoll.WithMaxConnections(2))
	_, oldest := s.Connect(t)
	_, newest := s.Connect(t)
	second := testkit.Listen(t, "tcp") // the limit is the loop's, not a listener's
	s.AlsoServe(second)

	for _, addr := range []net.Addr{s.Addr, second.Addr(), s.Addr} {
		waiting := testkit.DialNet(t, addr)
		testkit.Send(t, waiting, "queued")
		testkit.Quiet(t, s.Opened, "connection past the limit")
		testkit.RoundTrip(t, newest, "still served")

		require.NoError(t, oldest.Close())
		testkit.Await(t, s.Opened)
		testkit.Expect(t, waiting, "queued")
		oldest, newest = newest, waiting
	}
	require.NoError(t, s.Shutdown(testkit.Context(t)), "Shutdown at the limit")
}

// The sleeps let the second listener accept a connection that then has to wait
// for a seat. A slow machine can hide a fault from them, but cannot fail the test.
func TestClosingAListenerKeepsTheConnectionLimit(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, testkit.Echo, netpoll.WithMaxConnections(1))
	second := testkit.Listen(t, "tcp")
	served := s.AlsoServe(second)
	time.Sleep(testkit.Moment)
	_, seated := s.Connect(t)
	testkit.DialNet(t, second.Addr())
	time.Sleep(testkit.Moment)

	require.NoError(t, second.Close())
	testkit.Quiet(t, s.Opened, "connection past the limit")
	require.NoError(t, seated.Close())
	require.NoError(t, testkit.Await(t, served))
}
