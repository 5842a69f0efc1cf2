// Tlsload drives a TLS echo server with crypto/tls, on package net.
package main

import (
	"crypto/tls"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/clients"
	"github.com/netpoll/netpoll/benchmark/internal/tlsconfig"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec, config := child.Spec(), tlsconfig.New()
	clients.Main(spec, func() clients.Client {
		c := child.Must(tls.Dial(spec.Network, spec.Addr, config))
		return clients.Client{Closer: c, Exchange: work.Exchanger(c, spec.Size)}
	})
}
