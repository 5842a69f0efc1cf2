// Netclient is the echo client on package net.
package main

import (
	"net"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/clients"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	clients.Main(spec, func() clients.Client {
		c := child.Must(net.DialTimeout(spec.Network, spec.Addr, 10*time.Second))
		return clients.Client{Closer: c, Exchange: work.Exchanger(c, spec.Size)}
	})
}
