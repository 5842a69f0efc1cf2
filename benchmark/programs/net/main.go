// Net is the echo server on package net.
package main

import (
	"net"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netecho"
)

func main() {
	spec := child.Spec()
	if spec.Network == "udp" {
		conn := child.Must(net.ListenPacket(spec.Network, spec.Addr)).(*net.UDPConn)
		child.Serve(func() error { return echoDatagrams(conn) })
	} else {
		netecho.Serve(child.Must(net.Listen(spec.Network, spec.Addr)), netecho.Handler(spec))
	}
}

func echoDatagrams(conn *net.UDPConn) error {
	buf := make([]byte, 64<<10)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return err
		}
		if _, err := conn.WriteToUDPAddrPort(buf[:n], from); err != nil {
			return err
		}
	}
}
