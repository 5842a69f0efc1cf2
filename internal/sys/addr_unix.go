//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"net"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An Addr is an Endpoint and its IPv6 zone.
type Addr struct {
	Endpoint
	zone uint32
}

// An Endpoint is an IP address and a port, in less memory than package net's types take.
type Endpoint struct {
	ip   [16]byte // IPv4 is mapped
	port uint16
	ipv4 bool // the socket's family, which decides the length of package net's IP
}

// LocalAddr returns the endpoint that an IP socket is bound to.
func LocalAddr(fd int) Addr {
	sa, _ := unix.Getsockname(fd)
	return addrOf(sa)
}

func addrOf(sa unix.Sockaddr) Addr {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return Addr{Endpoint: Endpoint{ip: netip.AddrFrom4(sa.Addr).As16(), port: uint16(sa.Port), ipv4: true}}
	case *unix.SockaddrInet6:
		return Addr{Endpoint{ip: sa.Addr, port: uint16(sa.Port)}, sa.ZoneId}
	}
	return Addr{}
}

// familyOf returns AF_UNSPEC for a socket that is not an IP socket.
func familyOf(fd int) int {
	switch sa, _ := unix.Getsockname(fd); sa.(type) {
	case *unix.SockaddrInet4:
		return unix.AF_INET
	case *unix.SockaddrInet6:
		return unix.AF_INET6
	}
	return unix.AF_UNSPEC
}

// HasZone reports whether [Addr.TCP] may have to ask the system for an interface's name.
func (a Addr) HasZone() bool { return a.zone != 0 }

// TCP returns the address as package net would.
func (a Addr) TCP() *net.TCPAddr {
	addr := a.Endpoint.TCP()
	if a.HasZone() {
		addr.Zone = zoneName(a.zone)
	}
	return addr
}

// TCP returns the address as package net would.
func (a Endpoint) TCP() *net.TCPAddr {
	both := &struct { // one allocation
		addr net.TCPAddr
		ip   [16]byte
	}{ip: a.ip}
	both.addr = net.TCPAddr{IP: both.ip[:], Port: int(a.port)}
	if a.ipv4 {
		both.addr.IP = both.ip[12:]
	}
	return &both.addr
}

// zones keeps interfaces' names for a minute, as package net does: finding one lists them all.
var zones struct {
	sync.Mutex
	names map[uint32]string
	since time.Time
}

func zoneName(index uint32) string {
	zones.Lock()
	defer zones.Unlock()
	if time.Since(zones.since) > time.Minute {
		zones.names, zones.since = map[uint32]string{}, time.Now()
	}
	if zones.names[index] == "" {
		link, err := net.InterfaceByIndex(int(index))
		if err != nil {
			return strconv.Itoa(int(index))
		}
		zones.names[index] = link.Name
	}
	return zones.names[index]
}

// IsConnected reports whether a socket still has a peer.
func IsConnected(fd int) bool {
	_, err := unix.Getpeername(fd)
	return err == nil
}

// PeerPath returns the name of a unix socket's peer, which is often empty.
func PeerPath(fd int) string {
	sa, _ := unix.Getpeername(fd)
	if sa, ok := sa.(*unix.SockaddrUnix); ok {
		return sa.Name
	}
	return ""
}
