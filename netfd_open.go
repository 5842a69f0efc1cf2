//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
)

// This file makes netFDs: by accepting, from package net's sockets, and from bare numbers.

// A listenFD accepts sockets itself, and waits for them in the runtime's poller.
type listenFD struct {
	file  *os.File
	raw   syscall.RawConn
	addr  net.Addr
	kind  socketKind
	addrs *addresses // what all its connections have in common

	// mu guards the arguments and results of try, which is made once so that
	// accepting leaves no garbage.
	mu   sync.Mutex
	try  func(fd uintptr) bool
	loop *eventLoop
	got  int
	peer sys.Addr
	err  error

	// Sockets inherit TCP options from the listener, but not those that were
	// already queued when it got them.
	hasOptions, inherited bool

	privateMu sync.Mutex // keeps the socket from being shared in the middle of an accept
	private   bool
}

func socketSource(origin net.Listener) (source, error) {
	file, err := dupFile(origin)
	if err != nil {
		return nil, err
	}
	l := &listenFD{file: file, addr: origin.Addr(), kind: otherSocket, addrs: &addresses{local: origin.Addr()}}
	l.raw, _ = file.SyscallConn() // fails only for a nil file
	l.try = l.tryAccept
	if addr, ok := l.addr.(*net.TCPAddr); ok {
		l.kind = tcpSocket
		l.hasOptions = sys.InheritsOptions && control(l.raw, func(fd uintptr) error { return sys.SetTCPDefaults(int(fd)) }) == nil
		if addr.IP.IsUnspecified() {
			l.addrs.local = nil
		}
	}
	return l, nil
}

func (l *listenFD) tryAccept(fd uintptr) bool {
	l.privateMu.Lock()
	private := l.private
	if !private {
		l.privateMu.Unlock() // this accept may block
	} else {
		defer l.privateMu.Unlock()
	}
	l.got, l.peer, l.err = sys.Accept(int(fd), private)
	if l.err == unix.EAGAIN {
		l.inherited = l.hasOptions
		return false
	}
	if l.err == nil && l.loop != nil {
		l.loop.enter() // here, since closing the file waits for us: Shutdown cannot miss it
	}
	return true
}

func (l *listenFD) accept(opts *options) (*connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	l.loop = opts.loop
	if l.raw.Read(l.try) != nil {
		err = net.ErrClosed
	} else {
		err = os.NewSyscallError("accept", l.err)
	}
	fd, peer, inherited := l.got, l.peer, l.inherited
	l.mu.Unlock()
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: l.addr.Network(), Addr: l.addr, Err: err}
	}

	addrs := l.addrs
	if l.kind != tcpSocket {
		addrs = &addresses{l.addr, &net.UnixAddr{Name: sys.PeerPath(fd), Net: l.addr.Network()}}
	} else if !inherited {
		_ = sys.SetTCPDefaults(fd) // fails only if the peer has reset already
	}
	both := new(struct { // one allocation, and fewer cache misses
		conn   connection
		socket netFD
	})
	both.socket.init(fd, l.kind, addrs)
	both.socket.peer = peer
	both.conn.init(r, &both.socket, opts, both.socket.traits()|traitsOf(l.addr))
	return &both.conn, nil
}

func (l *listenFD) setPrivate(private bool) {
	l.privateMu.Lock()
	defer l.privateMu.Unlock()
	l.private = private
}

func (l *listenFD) fd() int { return descriptorOf(l.file) }
func (l *listenFD) close()  { _ = l.file.Close() }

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
		kind = otherSocket
		if _, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY); err == nil {
			kind = tcpSocket
		} else if style, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); style != unix.SOCK_STREAM {
			if traits = packets; style == unix.SOCK_DGRAM {
				kind = datagramSocket
			}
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
		_ = sys.Push(fd) // turns Nagle's delay off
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
