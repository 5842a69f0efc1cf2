//go:build !unix

package testkit

import "net"

// ShrinkSendBuffer does nothing on this system.
func ShrinkSendBuffer(net.Conn) {}
