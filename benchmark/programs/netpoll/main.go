// Netpoll is the echo server on this library or, under the build tag upstream, on cloudwego/netpoll.
package main

import (
	"context"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/netpollecho"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	if spec.Runner {
		child.Check(netpoll.Configure(netpoll.Config{Runner: func(_ context.Context, f func()) { go f() }}))
	}
	if spec.Mux {
		netpollecho.Serve(spec, multiplex, netpoll.WithOnPrepare(attachQueue))
	} else {
		netpollecho.Serve(spec, netpollecho.Handler(spec))
	}
}

type queueKey struct{}

func attachQueue(c netpoll.Connection) context.Context {
	return context.WithValue(context.Background(), queueKey{}, netpoll.NewShardQueue(netpoll.ShardSize, c))
}

// multiplex hands each request to a goroutine of its own, as an RPC framework does.
func multiplex(ctx context.Context, c netpoll.Connection) error {
	prefix, err := c.Reader().Peek(work.PrefixSize)
	if err != nil {
		return err
	}
	request, err := c.Reader().Slice(work.FrameSize(prefix))
	if err != nil {
		return err
	}
	go func() {
		frame := child.Must(request.Next(request.Len()))
		reply := netpoll.NewLinkBuffer(len(frame))
		child.Check(netpollecho.Put(reply, frame))
		child.Check(request.Release())
		ctx.Value(queueKey{}).(*netpoll.ShardQueue).Add(func() (netpoll.Writer, bool) { return reply, false })
	}()
	return nil
}
