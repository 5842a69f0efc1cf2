package netpoll

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/netpoll/netpoll/internal/server"
	"github.com/netpoll/netpoll/internal/udp"
	"github.com/netpoll/netpoll/internal/worker"
)

// OnDatagram handles one datagram, and may block. Calls run concurrently and in
// no fixed order, even for one sender, unless the loop has [WithSenderOrder].
// A panic is recovered and logged.
type OnDatagram func(ctx context.Context, d *Datagram)

// A Datagram is a UDP message. It and its Data are valid until the handler returns.
type Datagram struct {
	Data []byte
	From netip.AddrPort // an IPv4 sender is never given in its IPv6 form

	// To is where the datagram was sent, which for a socket on the wildcard address
	// is one of the host's addresses, or a broadcast or multicast one. It is the
	// wildcard itself only on a system that does not tell.
	To netip.AddrPort

	request *udp.Request
}

// Reply sends p to the sender as one datagram, and does not keep p. It comes from
// the address that was asked or, for a broadcast or multicast, from the host's
// own. On Linux it may go out with other replies, once the handlers that are
// ready to run have begun. It never waits for one that blocks.
//
// It fails only with [ErrMessageTooLarge], if p is more than UDP can carry. A
// reply that the system refuses is counted as dropped.
func (d *Datagram) Reply(p []byte) error { return d.request.Reply(p) }

// A DatagramLoop is a UDP server. For each socket it holds a limited number of
// datagrams, queued or with a handler, and drops what arrives beyond that. See
// [WithMaxDatagrams] and [WithMaxDatagramBytes].
type DatagramLoop struct {
	server     server.Server // counts each socket as work until it is closed
	service    udp.Service
	onDatagram OnDatagram
}

// DatagramStats counts a [DatagramLoop]'s datagrams.
type DatagramStats struct {
	Received int64 // read from a socket, whether handled or dropped
	Sent     int64 // replies that the system took
	Dropped  int64 // received with no room for them, and replies that the system refused
}

// A DatagramOption configures a [DatagramLoop]. Where one is given twice, the last wins.
type DatagramOption struct{ apply func(*udp.Config) }

const (
	defaultMaxDatagrams     = 4096
	defaultMaxDatagramBytes = 8 << 20
)

// WithSenderOrder handles the datagrams from each address and port one at a time,
// in the order in which a socket received them, so their replies leave in that
// order too. Different senders are still handled concurrently.
//
// One sender's datagrams may fill only half of the room that the others leave
// under each limit, so a sender whose handler blocks does not crowd them out.
func WithSenderOrder() DatagramOption {
	return DatagramOption{func(c *udp.Config) { c.Ordered = true }}
}

// WithMaxDatagrams bounds how many datagrams are queued or with a handler, for
// each socket. The default is 4,096.
func WithMaxDatagrams(n int) DatagramOption {
	return DatagramOption{func(c *udp.Config) { c.MaxActive = n }}
}

// WithMaxDatagramBytes bounds the total size of the datagrams that are queued or
// with a handler, for each socket. The default is 8 MiB.
func WithMaxDatagramBytes(n int) DatagramOption {
	return DatagramOption{func(c *udp.Config) { c.MaxActiveBytes = n }}
}

// NewDatagramLoop returns a server that calls on for each datagram. If on is nil
// or a limit is not positive, Serve says so.
func NewDatagramLoop(on OnDatagram, opts ...DatagramOption) *DatagramLoop {
	l := &DatagramLoop{onDatagram: on}
	l.service.Config = udp.Config{MaxActive: defaultMaxDatagrams, MaxActiveBytes: defaultMaxDatagramBytes}
	for _, option := range opts {
		if option.apply != nil {
			option.apply(&l.service.Config)
		}
	}
	l.server.Init()
	l.service.Handle, l.service.Closed = l.handle, l.server.Leave
	return l
}

// Serve reads from conn, and blocks until Shutdown begins. It may be called for
// several sockets at once. The caller may still write to conn, but must leave
// reading and closing it to the loop.
func (l *DatagramLoop) Serve(conn *net.UDPConn) error {
	switch err := l.validate(); {
	case conn == nil:
		return errors.New("netpoll: nil UDP socket")
	case err != nil:
		return errors.Join(err, conn.Close())
	case conn.RemoteAddr() != nil:
		return errors.Join(Exception(ErrUnsupported, "serving a connected UDP socket"), conn.Close())
	case l.server.Stopping():
		_ = conn.Close()
		return nil
	}
	r, err := pollers.pick()
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	port, err := udp.Open(conn, &l.service, &udpWatcher{reactor: r})
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	l.server.Enter()
	return l.server.Serve(port, port.Serve)
}

func (l *DatagramLoop) validate() error {
	if l.onDatagram == nil {
		return errors.New("netpoll: nil OnDatagram")
	}
	return errors.Join(
		positive("WithMaxDatagrams", int64(l.service.MaxActive)),
		positive("WithMaxDatagramBytes", int64(l.service.MaxActiveBytes)))
}

// Shutdown stops reading, and closes each socket once the datagrams it has read
// are handled and their replies sent. If ctx ends first it returns ctx.Err(), and
// the handlers go on. A later Serve returns at once, and a later Shutdown waits again.
func (l *DatagramLoop) Shutdown(ctx context.Context) error {
	l.server.BeginShutdown()
	return l.server.AwaitIdle(ctx)
}

// Stats returns the counts so far. They leave out what the kernel drops when a
// socket's receive buffer is full.
func (l *DatagramLoop) Stats() DatagramStats {
	s := &l.service
	return DatagramStats{Received: s.Received.Load(), Sent: s.Sent.Load(), Dropped: s.Dropped.Load()}
}

var datagrams = sync.Pool{New: func() any { return new(Datagram) }}

func (l *DatagramLoop) handle(r *udp.Request) {
	d := datagrams.Get().(*Datagram)
	d.Data, d.From, d.To, d.request = r.Data(), r.From, r.To, r
	l.onDatagram(context.Background(), d)
	*d = Datagram{}
	datagrams.Put(d)
}

// A udpWatcher joins one UDP socket to a reactor. It is a [udp.Reactor].
type udpWatcher struct {
	reactor *reactor
	token   token
	receive udp.ReceiveFunc
}

// Watch is always level-triggered, so that a flooded socket gets one batch in
// each round and the poller's other sockets get their turn.
func (w *udpWatcher) Watch(fd int, receive udp.ReceiveFunc) error {
	w.receive = receive
	w.reactor.add(w, &w.token)
	err := w.reactor.poller.watch(fd, w.token, 0, readable)
	if err != nil {
		w.reactor.remove(w.token)
	}
	return err
}

func (w *udpWatcher) Unwatch(fd int) {
	_ = w.reactor.poller.watch(fd, w.token, readable, 0) // if this fails, closing fd has the same effect
	w.reactor.remove(w.token)
}

func (w *udpWatcher) Submit(task worker.Task) { w.reactor.workers.Submit(task) }

// handle adds nothing to b.bytes. That count can make the poller spin for the
// next request, which for UDP costs more than it gains.
func (w *udpWatcher) handle(what readiness, b *batch) { b.Tasks = w.receive(what&hungUp != 0, b.Tasks) }
