//go:build stdnet

// Tls, under the build tag stdnet, is the same server on crypto/tls and package net.
package main

import (
	"crypto/tls"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netecho"
	"github.com/netpoll/netpoll/benchmark/internal/tlsconfig"
)

func main() {
	spec := child.Spec()
	netecho.Serve(child.Must(tls.Listen(spec.Network, spec.Addr, tlsconfig.New())), netecho.Handler(spec))
}
