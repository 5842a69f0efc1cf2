//go:build stdnet

package stream

import "net"

// The ways to get a connection.
var (
	Listen      = net.Listen
	DialContext = new(net.Dialer).DialContext
)
