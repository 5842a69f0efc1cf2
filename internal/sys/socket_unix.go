//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxBuffers is how many buffers one SendAll takes.
const MaxBuffers = 128

// Accept returns a non-blocking, close-on-exec socket and its peer, if that has an IP address.
// A private listener is one that nobody else can reach, and so switch to blocking mode.
func Accept(listener int, private bool) (fd int, peer Addr, err error) {
	for {
		if _, err = Fault(CallAccept, 0); err == nil {
			fd, peer, err = accept(listener, private)
		}
		switch err {
		case unix.EINTR, unix.ECONNABORTED:
		default:
			return fd, peer, err
		}
	}
}

// Dup returns a close-on-exec duplicate of fd.
func Dup(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }

// Push sends what the kernel holds back after a Send with more set.
func Push(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) }

// SetTCPDefaults applies package net's defaults: no delay, and keep-alive after 15 s.
func SetTCPDefaults(fd int) error { return errors.Join(Push(fd), SetKeepAlive(fd, 15)) }

// SetKeepAlive turns keep-alive on, with secs as both idle time and interval.
func SetKeepAlive(fd, secs int) error {
	const longest = 1<<15 - 1 // Linux refuses more
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1); err != nil {
		return err
	}
	for _, option := range keepAliveTimes {
		if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, min(secs, longest)); err != nil {
			return err
		}
	}
	return nil
}

// SetReusePort lets other sockets listen on the same address.
func SetReusePort(fd uintptr) error {
	return unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, reusePort, 1)
}

// Socketpair returns two connected, blocking, close-on-exec unix stream sockets.
func Socketpair() (fds [2]int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if fds, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0); err != nil {
		return [2]int{-1, -1}, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return fds, nil
}

// An Addr is an IP endpoint in less memory than package net's types take.
type Addr struct {
	ip   [16]byte // IPv4 is mapped
	zone uint32
	port uint16
}

// LocalAddr returns the endpoint that an IP socket is bound to.
func LocalAddr(fd int) Addr {
	sa, _ := unix.Getsockname(fd)
	return addrOf(sa)
}

func addrOf(sa unix.Sockaddr) Addr {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return Addr{ip: netip.AddrFrom4(sa.Addr).As16(), port: uint16(sa.Port)}
	case *unix.SockaddrInet6:
		return Addr{ip: sa.Addr, zone: sa.ZoneId, port: uint16(sa.Port)}
	}
	return Addr{}
}

// TCP returns the address as package net would.
func (a Addr) TCP() *net.TCPAddr {
	addr := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.AddrFrom16(a.ip).Unmap(), a.port))
	if a.zone != 0 {
		addr.Zone = strconv.Itoa(int(a.zone))
		if link, err := net.InterfaceByIndex(int(a.zone)); err == nil {
			addr.Zone = link.Name
		}
	}
	return addr
}

// PeerPath returns the name of a unix socket's peer, which is often empty.
func PeerPath(fd int) string {
	sa, _ := unix.Getpeername(fd)
	if sa, ok := sa.(*unix.SockaddrUnix); ok {
		return sa.Name
	}
	return ""
}
