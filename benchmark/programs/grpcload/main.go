// Grpcload drives the gRPC server with grpc-go's client, on package net.
package main

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/clients"
	"github.com/netpoll/netpoll/benchmark/internal/grpcecho"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	clients.Main(spec, func() clients.Client {
		c := child.Must(grpc.NewClient("passthrough:///"+spec.Addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
		return clients.Client{Closer: c, Exchange: func(frame []byte) error {
			return work.Check(child.Must(grpcecho.Call(c, frame)), frame)
		}}
	})
}
