package mux_test

import (
	"context"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/mux"
)

// Each request is answered by its own goroutine, and the replies share flushes.
func ExampleShardQueue() {
	type queueKey struct{}

	prepare := func(c netpoll.Connection) context.Context {
		return context.WithValue(context.Background(), queueKey{}, mux.NewShardQueue(mux.ShardSize, c))
	}
	handle := func(ctx context.Context, c netpoll.Connection) error {
		request, err := c.Reader().ReadString(16)
		if err != nil {
			return c.Close()
		}
		release := netpoll.Hold(c) // until the queue has the reply
		go func() {
			defer release()
			reply := netpoll.NewLinkBuffer()
			_, _ = reply.WriteString(request)
			ctx.Value(queueKey{}).(*mux.ShardQueue).Add(func() (netpoll.Writer, bool) { return reply, false })
		}()
		return nil
	}

	loop, err := netpoll.NewEventLoop(handle, netpoll.WithOnPrepare(prepare))
	if err != nil {
		panic(err)
	}
	ln, err := netpoll.Listen("tcp", "127.0.0.1:8080")
	if err != nil {
		panic(err)
	}
	if err := loop.Serve(ln); err != nil {
		panic(err)
	}
}
