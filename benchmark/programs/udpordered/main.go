// Udpordered is the datagram echo server that keeps each sender's datagrams in order.
package main

import (
	"context"
	"net"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/child"
)

func main() {
	spec := child.Spec()
	conn := child.Must(net.ListenPacket(spec.Network, spec.Addr)).(*net.UDPConn)
	loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) { child.Check(d.Reply(d.Data)) }, netpoll.WithSenderOrder())
	child.Serve(func() error { return loop.Serve(conn) })
}
