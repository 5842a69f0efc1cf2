package udp

import (
	"net/netip"
	"sync"
)

// A sender is the queue of one peer's active requests, linked through
// Request.next. The first is with a task, which goes on to serve the rest.
// A peer that has no active request has no sender. The port's lock guards it.
type sender struct {
	active load
	last   *Request
}

var senderPool = sync.Pool{New: func() any { return new(sender) }}

// enqueue adds r to its sender's queue, which is nil if there is none yet. The caller holds mu.
func (p *Port) enqueue(from *sender, r *Request) {
	if from != nil {
		from.last.next = r
	} else {
		if p.senders == nil {
			p.senders = map[netip.AddrPort]*sender{}
		}
		from = senderPool.Get().(*sender)
		p.senders[r.From] = from
	}
	from.active.add(r.data.Len)
	from.last, r.sender = r, from
}

// dequeue removes r, the first of its sender's queue, and returns the one after it. The caller holds mu.
func (p *Port) dequeue(r *Request) (next *Request) {
	from := r.sender
	if from.active.remove(r.data.Len); r.next == nil {
		delete(p.senders, r.From)
		from.last = nil
		senderPool.Put(from)
	}
	return r.next
}

// A flusher is the task that sends the replies to a sender's queued requests
// together. The sender's own task cannot, as any of its handlers may block for ever.
// If none does, the flusher usually runs after them all, on the same worker.
type flusher Port

// beginGathering has replies delayed, unless a flusher exists already or they
// cannot be. If it reports true the caller, who holds mu, must submit a flusher.
func (p *Port) beginGathering() bool {
	if p.flushing || !p.socket.gathers() {
		return false
	}
	p.flushing = true
	p.queuedBatches.Add(1)
	return true
}

func (f *flusher) Run() {
	p := (*Port)(f)
	p.endBatch()
	p.mu.Lock()
	p.flushing = false
	done := p.done()
	p.mu.Unlock()
	if done {
		p.closeSocket()
	}
}
