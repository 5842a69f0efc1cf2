//go:build !stdnet && !upstream

// Tls is the echo server over TLS, on this library.
package main

import (
	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpollecho"
	"github.com/netpoll/netpoll/benchmark/internal/tlsconfig"
)

func main() {
	spec := child.Spec()
	netpollecho.Serve(spec, netpollecho.Handler(spec), netpoll.WithTLS(tlsconfig.New()))
}
