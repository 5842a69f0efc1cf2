//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)

package sys

import (
	"syscall"
	"unsafe"
)

// These are Windows's definitions. On the remaining systems they are not used, as enable fails.

const ipv6Option, ipv6Kind = 19, 19 // IPV6_PKTINFO

var ipv4 = ipv4Info{kind: 19, size: 8} // IP_PKTINFO

// WSAEINVAL, WSAEADDRNOTAVAIL and WSAENETUNREACH.
var sourceErrors = []error{syscall.Errno(10022), syscall.Errno(10049), syscall.Errno(10051)}

// A controlHeader is a WSACMSGHDR.
type controlHeader struct {
	Len         uintptr
	Level, Type int32
}

func (h *controlHeader) SetLen(n int) { h.Len = uintptr(n) }

func controlLen(size int) int { return int(unsafe.Sizeof(controlHeader{})) + size }

func controlSpace(size int) int {
	const word = int(unsafe.Sizeof(uintptr(0)))
	return (controlLen(size) + word - 1) &^ (word - 1)
}
