//go:build !upstream

// Push is the echo server with what a gateway adds: replies by Send, or a heartbeat.
package main

import (
	"context"
	"time"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpollecho"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	switch spec := child.Spec(); spec.Variant {
	case work.Sending:
		netpollecho.Serve(spec, echoBySend)
	case work.Heartbeat:
		netpollecho.Serve(spec, netpollecho.Handler(spec), netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			child.Check(netpoll.SetReadIdle(c, time.Minute, func(c netpoll.Connection) { c.Close() }))
			return nil
		}))
	default:
		netpollecho.Serve(spec, netpollecho.Handler(spec))
	}
}

func echoBySend(_ context.Context, c netpoll.Connection) error {
	frame, err := netpollecho.NextFrame(c.Reader())
	if err != nil {
		return err
	}
	if err := netpoll.Send(c, frame); err != nil {
		return err
	}
	return c.Reader().Release()
}
