//go:build !stdnet

package stream

import "github.com/netpoll/netpoll"

// The ways to get a connection.
var (
	Listen      = netpoll.Listen
	DialContext = netpoll.DialContext
)
