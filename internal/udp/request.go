package udp

import (
	"context"
	"net/netip"
	"sync"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/sys"
)

// A Request is a datagram that a [Port] has admitted. It and its data are valid
// until the handler returns.
type Request struct {
	From, To netip.AddrPort // not to be changed

	replySource netip.Addr // valid only if the socket's own address does not settle it
	data        *block.Block
	port        *Port
	endsBatch   bool

	// These are set only if the port keeps order, and its lock guards them.
	sender *sender
	next   *Request // from the same sender
}

var requests = sync.Pool{New: func() any { return new(Request) }}

func newRequest(p *Port, m *sys.Message) *Request {
	r := requests.Get().(*Request)
	*r = Request{From: m.Peer, To: p.local, replySource: m.Source, data: block.Copy(m.Data), port: p}
	if m.Destination.IsValid() {
		r.To = netip.AddrPortFrom(m.Destination, p.local.Port())
	}
	return r
}

func (r *Request) free() {
	r.data.Release()
	*r = Request{}
	requests.Put(r)
}

// Data returns the datagram's payload.
func (r *Request) Data() []byte { return r.data.Bytes() }

// Reply sends p to the sender, and does not keep p. It fails only if p is more
// than UDP can carry. A reply that the system refuses is counted as dropped.
func (r *Request) Reply(p []byte) error {
	limit := sys.MaxDatagram
	if r.From.Addr().Is4() {
		limit -= 20 // IPv4 counts its own header
	}
	if len(p) > limit {
		return buffer.TooLarge(int64(len(p)), limit)
	}
	r.port.socket.send(sys.Message{Data: p, Peer: r.From, Source: r.replySource})
	return nil
}

// A task is a Request as work for a worker, along with those that come to wait for it.
type task Request

func (t *task) Run() {
	for r := (*Request)(t); r != nil; {
		r = r.serve()
	}
}

// serve calls the handler, and returns the request to serve next, if any.
func (r *Request) serve() (next *Request) {
	p, returned := r.port, false
	defer func() {
		if value := recover(); value != nil {
			logging.Panic(value, "remote", r.From)
		}
		if next = p.finish(r); next != nil && !returned { // runtime.Goexit may be ending this goroutine
			p.reactor.Submit(runner.Task(context.Background(), (*task)(next)))
			next = nil
		}
	}()
	if r.endsBatch {
		p.endBatch()
	}
	p.service.Handle(r)
	returned = true
	return nil
}
