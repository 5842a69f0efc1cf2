//go:build unix

package testkit

import (
	"net"
	"syscall"
)

// ShrinkSendBuffer makes the socket of one of our connections fill up soon, where the system allows that.
func ShrinkSendBuffer(c net.Conn) {
	_ = syscall.SetsockoptInt(DescriptorOf(c), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 64<<10)
}
