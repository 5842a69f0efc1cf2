package udp

import (
	"net/netip"
	"sync"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/logging"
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

// A task is a Request as work for a worker.
type task Request

func (t *task) Run() {
	r, p := (*Request)(t), t.port
	defer func() {
		if value := recover(); value != nil {
			logging.Panic(value, "remote", r.From)
		}
		size := r.data.Len
		r.data.Release()
		*r = Request{}
		requests.Put(r)
		p.finish(size)
	}()
	if r.endsBatch {
		p.queuedBatches.Add(-1)
		p.socket.flush()
	}
	p.service.Handle(r)
}
