//go:build !upstream

// Modes is the echo server with the settings that upstream lacks: a Framer, limits, or edge triggering.
package main

import (
	"time"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpollecho"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	child.Check(netpoll.Configure(netpoll.Config{EdgeTriggered: spec.Variant == work.EdgeTriggered}))
	var options []netpoll.Option
	framer := netpoll.WithFramer(netpoll.LengthField{Width: work.PrefixSize})
	switch spec.Variant {
	case work.Framed:
		options = append(options, framer)
	case work.Limited:
		options = append(options, framer, netpoll.WithMaxMessageSize(spec.MaxMessage))
	case work.Guarded:
		options = append(options, framer, netpoll.WithMaxMessageSize(1<<20), netpoll.WithMaxIdleTime(5*time.Minute),
			netpoll.WithMaxConnections(100_000), netpoll.WithReadTimeout(time.Minute), netpoll.WithWriteTimeout(time.Minute))
	}
	netpollecho.Serve(spec, netpollecho.Handler(spec), options...)
}
