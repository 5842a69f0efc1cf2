// Grpc is a grpc-go echo server.
package main

import (
	"google.golang.org/grpc"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/grpcecho"
	"github.com/netpoll/netpoll/benchmark/internal/stream"
)

func main() {
	spec := child.Spec()
	listener := child.Must(stream.Listen(spec.Network, spec.Addr))
	server := grpc.NewServer()
	server.RegisterService(&grpcecho.Service, nil)
	child.Serve(func() error { return server.Serve(listener) })
}
