//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
)

// This file makes netFDs from package net's sockets, and from bare numbers.

// adopt takes over a socket that package net has dialled, and closes conn.
func adopt(conn socketConn, network string) (transport, flags, error) {
	defer conn.Close() //nolint:errcheck // the duplicate keeps the socket open
	fd, err := dup(conn)
	if err != nil {
		return nil, 0, err
	}
	f, kind := new(netFD), otherSocket
	if _, ok := conn.(*net.TCPConn); ok {
		kind = tcpSocket
	} else if network == "unixgram" {
		kind = datagramSocket
	}
	f.init(fd, kind, &addresses{conn.LocalAddr(), conn.RemoteAddr()})
	return f, f.traits(), nil
}

// adoptNumber prepares to take over a descriptor, which stays the caller's until own.
func adoptNumber(fd int) (*netFD, flags, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, 0, os.NewSyscallError("fstat", err)
	}
	f, kind, traits := new(netFD), notSocket, flags(0)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFSOCK:
		switch style, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); {
		case style == unix.SOCK_DGRAM:
			kind, traits = datagramSocket, packets
		case style != unix.SOCK_STREAM:
			kind, traits = otherSocket, packets
		case sys.IsTCP(fd):
			kind = tcpSocket
		default:
			kind = otherSocket
		}
	case unix.S_IFIFO, unix.S_IFCHR:
	default:
		return nil, 0, Exception(ErrUnsupported, "a descriptor that cannot be polled")
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, 0, os.NewSyscallError("fcntl", err)
	}
	f.borrowed = true
	if kind == tcpSocket {
		_ = sys.SetNoDelay(fd) // as net.FileConn does
	}
	f.init(fd, kind, new(addresses))
	return f, traits | f.traits(), nil
}

func (f *netFD) own(fd int) {
	unix.CloseOnExec(fd)
	f.borrowed = false
}

func (f *netFD) traits() flags {
	if f.kind == tcpSocket && sys.CanHoldBack {
		return holdsBack
	}
	return 0
}
