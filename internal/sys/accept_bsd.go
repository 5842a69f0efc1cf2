//go:build dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// accept uses package syscall, as x/sys lacks Accept4 on some of these systems.
func accept(listener int) (int, Addr, error) {
	_ = SetNonblock(uintptr(listener)) // the accept reports a bad descriptor
	fd, peer, err := syscall.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	switch peer := peer.(type) {
	case *syscall.SockaddrInet4:
		return fd, addrOf(&unix.SockaddrInet4{Addr: peer.Addr, Port: peer.Port}), err
	case *syscall.SockaddrInet6:
		return fd, addrOf(&unix.SockaddrInet6{Addr: peer.Addr, Port: peer.Port, ZoneId: peer.ZoneId}), err
	}
	return fd, Addr{}, err
}
