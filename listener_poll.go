//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
)

// A listenFD accepts from a TCP or unix listener, for the pollers.
//
// It makes the accept call itself, which is much cheaper than taking a connection
// over from package net. It uses package net's Accept for two things only:
//   - The first connection of a TCP listener that the user made, since nothing
//     else shows what keep-alive its net.ListenConfig asks for.
//   - To wait while no clients are coming, if it has no duplicate: nothing else
//     notices the user's Close.
type listenFD struct {
	origin    streamSource
	duplicate *os.File        // nil for a listener that was passed straight to Serve
	raw       syscall.RawConn // the duplicate's, or else the origin's
	watched   *os.File        // the duplicate, or a stand-in that does not keep the socket open
	watch     *arrivalWatch   // nil, as watched is, if the system has no such stand-in
	kind      socketKind
	addrs     *addresses // what all its connections have in common

	// mu guards options, and the arguments and results of try, which is made once
	// so that accepting leaves no garbage.
	mu      sync.Mutex
	options listenerOptions
	try     func(fd uintptr)
	loop    *eventLoop
	got     int
	peer    sys.Addr
	err     error
}

func newListenFD(origin net.Listener) *listenFD {
	l := &listenFD{origin: streamSource{ln: origin, socket: true}, kind: otherSocket, addrs: &addresses{local: origin.Addr()}}
	l.raw, _ = origin.(syscall.Conn).SyscallConn() // fails only for a zero value
	l.try = l.tryAccept
	if addr, ok := l.addrs.local.(*net.TCPAddr); ok {
		l.kind = tcpSocket
		_ = l.raw.Control(func(fd uintptr) {
			if addr.IP.IsUnspecified() || sys.IsTransparent(int(fd)) {
				l.addrs.local = nil
			}
		})
	}
	return l
}

func borrowedSource(origin net.Listener) source {
	l := newListenFD(origin)
	_ = l.raw.Control(func(fd uintptr) { // accepting reports a closed listener
		if standIn, err := sys.WatchListener(int(fd)); err == nil {
			l.watched, l.watch = standIn, newArrivalWatch(descriptorOf(standIn))
		}
	})
	return l
}

func duplicateSource(origin net.Listener) (source, error) {
	l := newListenFD(origin)
	return l, l.makeDuplicate()
}

func ownSource(origin net.Listener) (source, error) {
	l := newListenFD(origin)
	if l.kind == tcpSocket {
		l.options.useDefaults(l.raw)
	}
	return l, l.makeDuplicate()
}

func (l *listenFD) makeDuplicate() (err error) {
	if err = control(l.raw, sys.SetNonblock); err != nil { // or closing the file would not wait for an accept
		return err
	}
	if l.duplicate, err = dupFile(l.origin.ln); err != nil {
		return err
	}
	l.watched, l.watch = l.duplicate, newArrivalWatch(descriptorOf(l.duplicate))
	l.raw, err = l.duplicate.SyscallConn()
	return err
}

func (l *listenFD) accept(opts *options) (*connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kind == tcpSocket && !l.options.known {
		c, err := l.acceptByOrigin(r, opts)
		if l.duplicate == nil || !errors.Is(err, net.ErrClosed) {
			return c, err
		}
		l.options.useDefaults(l.raw) // the origin is closed, and the duplicate goes on
	}
	switch err := l.acceptNumber(opts.loop); err {
	case nil:
		return l.connectionFor(l.got, l.peer, l.addrs, r, opts), nil
	case errWouldBlock:
		return l.acceptByOrigin(r, opts)
	default:
		addr := l.origin.ln.Addr()
		return nil, &net.OpError{Op: "accept", Net: addr.Network(), Addr: addr, Err: err}
	}
}

// quietSpell is how long a listener with no duplicate waits for the next client on
// a poller, and so the longest that it takes to notice that the user has closed it.
const quietSpell = 20 * time.Millisecond

// acceptNumber leaves a socket in got, and has loop count it.
func (l *listenFD) acceptNumber(loop *eventLoop) (err error) {
	var limit instant
	if l.loop = loop; l.duplicate == nil {
		limit = now().add(quietSpell)
	}
	for {
		switch {
		case l.raw.Control(l.try) != nil:
			return net.ErrClosed
		case l.err != unix.EAGAIN:
			return os.NewSyscallError("accept", l.err)
		case l.watch == nil:
			return errWouldBlock
		case err != nil:
			return err
		}
		err = l.watch.wait(limit)
	}
}

func (l *listenFD) tryAccept(fd uintptr) {
	if l.got, l.peer, l.err = sys.Accept(int(fd)); l.err != nil {
		return
	}
	if l.loop != nil {
		l.loop.server.Enter() // here, since closing the listener waits for us: Shutdown cannot miss it
	}
	if l.kind == tcpSocket {
		l.options.passOn(int(fd), l.got)
	}
}

func (l *listenFD) acceptByOrigin(r *reactor, opts *options) (*connection, error) {
	conn, err := l.origin.next(opts.loop)
	if err != nil {
		return nil, err
	}
	if l.kind == tcpSocket {
		l.options.learn(l.raw, conn.(syscall.Conn))
	}
	fd, err := dup(conn.(syscall.Conn))
	if err != nil { // conn has taken the last descriptor, which is no reason to drop it
		return l.origin.connectionFor(conn, r, opts), nil
	}
	_ = conn.Close()
	return l.connectionFor(fd, sys.Addr{}, &addresses{conn.LocalAddr(), conn.RemoteAddr()}, r, opts), nil
}

func (l *listenFD) connectionFor(fd int, peer sys.Addr, addrs *addresses, r *reactor, opts *options) *connection {
	if l.kind != tcpSocket && addrs.remote == nil {
		addrs = &addresses{addrs.local, &net.UnixAddr{Name: sys.PeerPath(fd), Net: addrs.local.Network()}}
	}
	both := new(struct { // one allocation, and fewer cache misses
		conn   connection
		socket netFD
	})
	both.socket.init(fd, l.kind, addrs)
	if both.socket.peer = peer; peer.HasZone() {
		both.socket.addresses() // now, as naming a zone can block and a poller may be the next to ask
	}
	both.conn.init(r, &both.socket, opts, both.socket.traits()|traitsOf(addrs.local))
	return &both.conn
}

func (l *listenFD) fd() int {
	if l.duplicate != nil {
		return descriptorOf(l.duplicate)
	}
	return l.origin.fd()
}

func (l *listenFD) close() {
	if l.watch != nil {
		l.watch.close()
		_ = l.watched.Close()
	}
	l.origin.close()
}
