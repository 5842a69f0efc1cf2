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

	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/sched"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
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
	addrs     *transport.Addresses // what all its connections have in common

	// mu guards options, and the arguments and results of try, which is made once
	// so that accepting leaves no garbage.
	mu      sync.Mutex
	options sys.ListenerOptions
	try     func(fd uintptr)
	loop    *eventLoop
	got     int
	peer    sys.Addr
	err     error
}

func newListenFD(origin net.Listener) *listenFD {
	l := &listenFD{origin: streamSource{ln: origin, plain: true}, kind: kindOf(origin.Addr().Network()), addrs: &transport.Addresses{Local: origin.Addr()}}
	l.raw, _ = origin.(syscall.Conn).SyscallConn() // fails only for a zero value
	l.try = l.tryAccept
	if addr, ok := l.addrs.Local.(*net.TCPAddr); ok {
		_ = l.raw.Control(func(fd uintptr) {
			if addr.IP.IsUnspecified() || sys.IsTransparent(int(fd)) {
				l.addrs.Local = nil
			}
		})
	}
	return l
}

func borrowedSource(origin net.Listener) source {
	l := newListenFD(origin)
	_ = l.raw.Control(func(fd uintptr) { // accepting reports a closed listener
		if standIn, err := sys.WatchListener(int(fd)); err == nil {
			l.watched, l.watch = standIn, newArrivalWatch(sys.DescriptorOf(standIn))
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
		l.options.UseDefaults(l.raw)
	}
	return l, l.makeDuplicate()
}

func (l *listenFD) makeDuplicate() (err error) {
	if err = sys.Control(l.raw, sys.SetNonblock); err != nil { // or closing the file would not wait for an accept
		return err
	}
	if l.duplicate, err = dupFile(l.origin.ln); err != nil {
		return err
	}
	l.watched, l.watch = l.duplicate, newArrivalWatch(sys.DescriptorOf(l.duplicate))
	l.raw, err = l.duplicate.SyscallConn()
	return err
}

func (l *listenFD) accept(opts *settings) (*connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kind == tcpSocket && !l.options.Known() {
		c, err := l.acceptByOrigin(r, opts)
		if l.duplicate == nil || !errors.Is(err, net.ErrClosed) {
			return c, err
		}
		l.options.UseDefaults(l.raw) // the origin is closed, and the duplicate goes on
	}
	switch err := l.acceptNumber(opts.loop, r.inBubble); err {
	case nil:
		return l.connectionFor(l.got, l.peer, l.addrs, r, opts), nil
	case transport.ErrWouldBlock:
		return l.acceptByOrigin(r, opts)
	default:
		addr := l.origin.ln.Addr()
		return nil, &net.OpError{Op: "accept", Net: addr.Network(), Addr: addr, Err: err}
	}
}

// quietSpell is how long a listener with no duplicate waits for the next client on
// a poller, and so the longest that it takes to notice that the user has closed it.
const quietSpell = 20 * time.Millisecond

// acceptNumber leaves a socket in got, and has loop count it. In a synctest bubble it
// waits in the runtime's poller: one of ours would stay in the bubble until Close.
func (l *listenFD) acceptNumber(loop *eventLoop, inBubble bool) (err error) {
	var limit clock.Instant
	if l.loop = loop; l.duplicate == nil {
		limit = clock.Real.After(quietSpell)
	}
	for {
		switch {
		case l.raw.Control(l.try) != nil:
			return net.ErrClosed
		case l.err != unix.EAGAIN:
			return os.NewSyscallError("accept", l.err)
		case inBubble && l.duplicate != nil:
			sys.AwaitInput(l.raw)
		case inBubble || l.watch == nil:
			return transport.ErrWouldBlock
		case err != nil:
			return err
		default:
			err = l.watch.wait(limit)
		}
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
		l.options.PassOn(int(fd), l.got)
	}
}

func (l *listenFD) acceptByOrigin(r *reactor, opts *settings) (*connection, error) {
	r.hold() // nothing else may, and restarting them could fail for want of descriptors
	defer r.release()
	conn, err := l.origin.next(opts.loop)
	if err != nil {
		return nil, err
	}
	if l.kind == tcpSocket {
		l.options.Learn(l.raw, conn.(syscall.Conn))
	}
	fd, err := sys.DupOf(conn.(syscall.Conn))
	if err != nil { // conn has taken the last descriptor, which is no reason to drop it
		return l.origin.connectionFor(conn, r, opts), nil
	}
	_ = conn.Close()
	return l.connectionFor(fd, sys.Addr{}, &transport.Addresses{Local: conn.LocalAddr(), Remote: conn.RemoteAddr()}, r, opts), nil
}

func (l *listenFD) connectionFor(fd int, peer sys.Addr, addrs *transport.Addresses, r *reactor, opts *settings) *connection {
	switch {
	case addrs.Remote != nil:
	case l.kind != tcpSocket:
		addrs = &transport.Addresses{Local: addrs.Local, Remote: &net.UnixAddr{Name: sys.PeerPath(fd), Net: addrs.Local.Network()}}
	case peer.HasZone(): // now, as naming a zone can block and a poller may be the next to ask
		addrs = &transport.Addresses{Local: sys.LocalAddr(fd).TCP(), Remote: peer.TCP()}
	}
	c, socket := newPolled(fd, l.kind, addrs)
	socket.peer = peer.Endpoint
	c.init(r, opts)
	return c
}

func (l *listenFD) fd() int {
	if l.duplicate != nil {
		return sys.DescriptorOf(l.duplicate)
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

// An arrivalWatch waits for a listener's next client on one of our pollers. In the
// runtime's poller, accepting would not share the reactor's turn, and in a busy
// process each new connection would wait for the other goroutines twice.
type arrivalWatch struct {
	mu      sync.Mutex
	changed sched.Cond
	fd      int      // readable when the listener is; it must stay open until close
	reactor *reactor // nil until the first wait
	token   token
	arrived bool
	closed  bool

	timer    *time.Timer
	timerSet bool // it is left running when a wait ends, which saves a timer operation
}

func newArrivalWatch(fd int) *arrivalWatch {
	w := &arrivalWatch{fd: fd}
	w.changed.Init(&w.mu)
	return w
}

// wait returns nil once a client may have come since it last returned, and
// transport.ErrWouldBlock if none has by the time limit, which may be zero for none.
func (w *arrivalWatch) wait(limit clock.Instant) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; !w.closed; w.changed.Wait() {
		switch err := w.enrol(); {
		case err != nil:
			return err
		case w.arrived:
			w.arrived = false
			return nil
		case clock.Real.Passed(limit):
			return transport.ErrWouldBlock
		case limit != 0 && !w.timerSet:
			w.timer, w.timerSet = time.AfterFunc(limit.Sub(clock.Now()), w.onTimer), true
		}
	}
	return net.ErrClosed
}

func (w *arrivalWatch) enrol() error {
	if w.reactor != nil {
		return nil
	}
	r, err := pollers.pick()
	if err != nil {
		return err
	}
	r.add(w, &w.token)
	// By edge, as clients stay in the backlog while nobody is accepting.
	if err := r.poller.watch(w.fd, w.token, 0, readable|onEdge); err != nil {
		r.remove(w.token)
		return err
	}
	w.reactor = r
	return nil
}

func (w *arrivalWatch) handle(_ readiness, b *batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrived = true
	w.changed.Broadcast()
	b.Follow(&w.changed)
}

func (w *arrivalWatch) onTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timerSet = false
	w.changed.Broadcast()
}

func (w *arrivalWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reactor != nil {
		_ = w.reactor.poller.watch(w.fd, w.token, readable|onEdge, 0) // fails only if it is not watched
		w.reactor.remove(w.token)
	}
	if w.timerSet {
		w.timer.Stop()
	}
	w.closed = true
	w.changed.Broadcast()
}
