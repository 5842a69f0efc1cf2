package test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestHandlerThatOnlySetsItselfAgainWaitsForMore(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	var (
		again    netpoll.OnRequest
		calls    int
		spinning = make(chan int, 1)
	)
	again = func(ctx context.Context, c netpoll.Connection) error {
		if c.Reader().Len() == len("request") {
			return testkit.Echo(ctx, c)
		}
		if calls++; calls == 100 {
			spinning <- calls
			return c.Close()
		}
		return c.SetOnRequest(again)
	}
	testkit.Send(t, peer, "req")
	testkit.AwaitLen(t, c, len("req"))
	require.NoError(t, c.SetOnRequest(again))
	testkit.Quiet(t, spinning, "number of calls for the same bytes")
	testkit.Send(t, peer, "uest")
	testkit.Expect(t, peer, "request")
}
