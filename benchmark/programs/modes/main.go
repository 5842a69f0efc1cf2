//go:build !upstream

// Modes is the echo server with the settings that upstream lacks: a Framer, or edge triggering.
package main

import (
	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpollecho"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	child.Check(netpoll.Configure(netpoll.Config{EdgeTriggered: spec.Variant == work.EdgeTriggered}))
	var options []netpoll.Option
	if spec.Variant == work.Framed {
		options = append(options, netpoll.WithFramer(netpoll.LengthField{Width: work.PrefixSize}))
	}
	netpollecho.Serve(spec, netpollecho.Handler(spec), options...)
}
