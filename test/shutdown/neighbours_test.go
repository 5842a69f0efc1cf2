package shutdown

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestShutdownLeavesOtherConnectionsOfTheProcessOpen(t *testing.T) {
	testkit.CheckLeaks(t)
	stopped, other := testkit.Serve(t, testkit.Echo), testkit.Serve(t, testkit.Echo)
	own, others := testkit.DialNet(t, stopped.Addr), testkit.Dial(t, other.Addr)
	testkit.RoundTrip(t, own, "before")
	testkit.RoundTrip(t, others, "before")

	require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, stopped)))
	testkit.ExpectClosed(t, own)
	testkit.RoundTrip(t, others, "after")
	testkit.RoundTrip(t, others, "and again") // a draining connection may still serve one request
}
