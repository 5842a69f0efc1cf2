package sys

import "golang.org/x/sys/unix"

var keepAliveProbes = []int{unix.TCP_KEEPCNT}

// Uncork sends what the kernel holds back after a Send with cork set. It changes
// no option: if the user has corked the socket or turned Nagle's algorithm on, that holds.
func Uncork(fd int) error {
	cork := option{unix.IPPROTO_TCP, unix.TCP_CORK}
	if corked, _ := cork.get(fd); corked != 0 {
		return nil
	}
	return cork.set(fd, 0)
}

// IsTransparent reports whether a listener takes connections meant for other addresses than its own.
func IsTransparent(fd int) bool {
	on, _ := option{unix.IPPROTO_IP, unix.IP_TRANSPARENT}.get(fd) // IPV6_TRANSPARENT is the same flag
	return on == 1
}
