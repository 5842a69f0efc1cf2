//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"runtime"

	"golang.org/x/sys/unix"
)

const ipv6Option, ipv6Kind = unix.IPV6_RECVPKTINFO, unix.IPV6_PKTINFO

// The numbers are given here because x/sys defines each name for some systems only.
var ipv4 = func() ipv4Info {
	switch runtime.GOOS {
	case "linux", "android":
		return ipv4Info{kind: 8, size: 12, destination: 8, replyAt: 4} // IP_PKTINFO
	case "darwin", "ios":
		return ipv4Info{kind: 26, size: 12, destination: 8, replyAt: 4} // IP_PKTINFO
	}
	return ipv4Info{kind: 7, size: 4} // IP_RECVDSTADDR and IP_SENDSRCADDR
}()

var sourceErrors = []error{unix.EINVAL, unix.EADDRNOTAVAIL, unix.ENETUNREACH}

type controlHeader = unix.Cmsghdr

func controlLen(size int) int   { return unix.CmsgLen(size) }
func controlSpace(size int) int { return unix.CmsgSpace(size) }

func enable(fd uintptr, level, option int) bool {
	return unix.SetsockoptInt(int(fd), level, option, 1) == nil
}
