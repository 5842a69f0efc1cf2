package netpoll

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/server"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/worker"
)

// OnDatagram handles one datagram, and may block. Calls run concurrently and in
// no fixed order, even for one sender. A panic is recovered and logged.
type OnDatagram func(ctx context.Context, d *Datagram)

// A Datagram is a UDP message. It and its Data are valid until the handler returns.
type Datagram struct {
	Data []byte
	From netip.AddrPort // an IPv4 sender is never given in its IPv6 form

	// To is where the datagram was sent, which for a socket on the wildcard address
	// is one of the host's addresses, or a broadcast or multicast one. It is the
	// wildcard itself only on a system that does not tell.
	To netip.AddrPort

	sender    netip.AddrPort // From is the handler's to change
	source    netip.Addr     // for replies, if the socket's own address does not settle it
	memory    *block.Block
	port      *port
	endsBatch bool
}

// Reply sends p to the sender as one datagram, and does not keep p. It comes from
// the address that was asked or, for a broadcast or multicast, from the host's
// own. On Linux it may go out with other replies, when the datagrams read with d
// have all reached their handlers.
//
// It fails only with [ErrMessageTooLarge], if p is more than UDP can carry. A
// reply that the system refuses is counted as dropped.
func (d *Datagram) Reply(p []byte) error {
	limit := sys.MaxDatagram
	if d.sender.Addr().Is4() {
		limit -= 20 // IPv4 counts its own header
	}
	if len(p) > limit {
		return buffer.TooLarge(int64(len(p)), limit)
	}
	d.port.socket.send(sys.Message{Data: p, Peer: d.sender, Source: d.source})
	return nil
}

// A DatagramLoop is a UDP server. For each socket it holds at most 4,096
// datagrams or 8 MiB, queued or with a handler, and drops what arrives beyond that.
type DatagramLoop struct {
	server                  server.Server // counts each socket as busy until it is closed
	onDatagram              OnDatagram
	received, sent, dropped atomic.Int64
}

const (
	maxDatagramsInHand     = 4096
	maxDatagramBytesInHand = 8 << 20
)

// DatagramStats counts a [DatagramLoop]'s datagrams.
type DatagramStats struct {
	Received int64 // read from a socket, whether handled or dropped
	Sent     int64 // replies that the system took
	Dropped  int64 // received with no room for them, and replies that the system refused
}

// NewDatagramLoop returns a server that calls on for each datagram.
func NewDatagramLoop(on OnDatagram) *DatagramLoop {
	l := &DatagramLoop{onDatagram: on}
	l.server.Init()
	return l
}

// Serve reads from conn, and blocks until Shutdown begins. It may be called for
// several sockets at once. The caller may still write to conn, but must leave
// reading and closing it to the loop.
func (l *DatagramLoop) Serve(conn *net.UDPConn) error {
	switch {
	case conn == nil:
		return errors.New("netpoll: nil UDP socket")
	case l.onDatagram == nil:
		return errors.Join(errors.New("netpoll: nil OnDatagram"), conn.Close())
	case conn.RemoteAddr() != nil:
		return errors.Join(Exception(ErrUnsupported, "serving a connected UDP socket"), conn.Close())
	}
	r, err := pollers.pick()
	p := &port{loop: l, reactor: r, conn: conn}
	if err == nil {
		err = p.open()
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	l.server.Enter()
	return l.server.Serve(p, p.socket.read)
}

// Shutdown stops reading, and closes each socket once the datagrams in hand are
// handled and their replies sent. If ctx ends first it returns ctx.Err(), and
// the handlers go on. A later Serve returns at once, and a later Shutdown waits again.
func (l *DatagramLoop) Shutdown(ctx context.Context) error {
	l.server.BeginShutdown()
	return l.server.AwaitIdle(ctx)
}

// Stats returns the counts so far. They leave out what the kernel drops when a
// socket's receive buffer is full.
func (l *DatagramLoop) Stats() DatagramStats {
	return DatagramStats{Received: l.received.Load(), Sent: l.sent.Load(), Dropped: l.dropped.Load()}
}

func (l *DatagramLoop) countReplies(tried, refused int) {
	l.sent.Add(int64(tried - refused))
	l.dropped.Add(int64(refused))
}

// Each backend defines a udpSocket with these methods.
var _ interface {
	open(p *port) error
	// read has the port admit what arrives, and blocks until stopReading.
	read() error
	stopReading()
	// send may hold m back, but only while the port has unstarted batches.
	send(m sys.Message)
	flush()
	close()
} = (*udpSocket)(nil)

// A port is a socket that is being served.
type port struct {
	loop    *DatagramLoop
	reactor *reactor
	conn    *net.UDPConn
	socket  udpSocket

	local    netip.AddrPort
	wildcard *sys.Wildcard // nil for a socket that is bound to one address

	// unstarted counts the batches whose last datagram is still queued. Each of
	// those flushes the socket as it starts, so a held reply needs no timer.
	unstarted atomic.Int32

	mu           sync.Mutex
	count, bytes int // in hand
	stopped      bool
}

func (p *port) open() error {
	if addr, ok := p.conn.LocalAddr().(*net.UDPAddr); ok {
		p.local = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), uint16(addr.Port))
	}
	if p.local.Addr().IsUnspecified() {
		err := withDescriptor(p.conn, func(fd uintptr) error {
			p.wildcard = sys.NewWildcard(fd)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return p.socket.open(p)
}

var datagrams = sync.Pool{New: func() any { return new(Datagram) }}

// admit copies the messages that there is room for, and appends their tasks.
func (p *port) admit(messages []sys.Message, tasks []worker.Task) []worker.Task {
	p.loop.received.Add(int64(len(messages)))
	first := len(tasks)
	p.mu.Lock()
	for _, m := range messages {
		if p.stopped || p.count == maxDatagramsInHand || p.bytes+len(m.Data) > maxDatagramBytesInHand {
			p.loop.dropped.Add(1)
			continue
		}
		p.count, p.bytes = p.count+1, p.bytes+len(m.Data)
		d, memory := datagrams.Get().(*Datagram), block.Copy(m.Data)
		*d = Datagram{Data: memory.Bytes(), From: m.Peer, To: p.local, sender: m.Peer, source: m.Source, memory: memory, port: p}
		if m.Destination.IsValid() {
			d.To = netip.AddrPortFrom(m.Destination, p.local.Port())
		}
		tasks = append(tasks, (*datagramTask)(d))
	}
	p.mu.Unlock()

	if runner.Custom() != nil { // it may queue a task behind a blocked one, so no reply waits for it
		for i := first; i < len(tasks); i++ {
			tasks[i] = runner.Task(context.Background(), tasks[i])
		}
		return tasks
	}
	if len(tasks) > first {
		tasks[len(tasks)-1].(*datagramTask).endsBatch = true
		p.unstarted.Add(1)
	}
	return tasks
}

type datagramTask Datagram

func (t *datagramTask) Run() {
	d, p := (*Datagram)(t), t.port
	defer func() {
		if value := recover(); value != nil {
			logging.Panic(value, "remote", d.sender)
		}
		size := d.memory.Len
		d.memory.Release()
		*d = Datagram{}
		datagrams.Put(d)
		p.finish(size)
	}()
	if d.endsBatch {
		p.unstarted.Add(-1)
		p.socket.flush()
	}
	p.loop.onDatagram(context.Background(), d)
}

func (p *port) finish(size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count, p.bytes = p.count-1, p.bytes-size
	p.releaseIfDone()
}

// Close stops the input. The socket stays open for the replies that are still to come.
func (p *port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.stopped = true
		p.socket.stopReading()
		p.releaseIfDone()
	}
	return nil
}

func (p *port) releaseIfDone() {
	if p.stopped && p.count == 0 {
		p.socket.close()
		_ = p.conn.Close()
		p.loop.server.Leave()
	}
}
