package test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestRemovedHandlerLeavesTheConnectionToItsReader(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	calls := make(chan error, 2)
	require.NoError(t, c.SetOnRequest(func(_ context.Context, c netpoll.Connection) error {
		calls <- netpoll.RemoveOnRequest(c)
		return nil
	}))
	testkit.Send(t, peer, "one")
	require.NoError(t, testkit.Await(t, calls))

	testkit.Send(t, peer, "two")
	testkit.CloseWrite(t, peer) // which would close a connection that has a handler
	testkit.ExpectRest(t, c, []byte("onetwo"))
	testkit.Quiet(t, calls, "a call of the removed handler")
	testkit.Send(t, c, "reply")
	testkit.Expect(t, peer, "reply")
}

func TestRemoveOnRequestRefusesAnotherPackagesConnection(t *testing.T) {
	require.ErrorIs(t, netpoll.RemoveOnRequest(struct{ netpoll.Connection }{}), netpoll.ErrUnsupported)
}
