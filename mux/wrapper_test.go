package mux_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

func TestQueueHoldsAWrappedConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	ready, tornDown := make(chan struct{}), make(chan struct{})
	server := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
		_ = c.AddCloseCallback(func(netpoll.Connection) error { close(tornDown); return nil })
		mux.NewShardQueue(1, struct{ netpoll.Connection }{c}).Add(func() (netpoll.Writer, bool) {
			<-ready
			return message("reply")()
		})
		return c.Reader().Skip(1)
	})
	client := testkit.DialNet(t, server.Addr)
	testkit.Send(t, client, "?")
	testkit.CloseWrite(t, client)
	testkit.Quiet(t, tornDown, "teardown with a reply queued")
	close(ready)
	assert.Equal(t, "reply", readAll(t, client))
}
