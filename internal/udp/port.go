// Package udp serves UDP sockets. It reads datagrams in batches, bounds how many
// await or occupy a handler, keeps each sender's in order if it is asked to, and
// gathers the replies into batches too.
//
// A [Port] holds the policy. Beneath it each backend has a socket that makes the
// system calls.
package udp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/worker"
)

// A Config says how each [Port] of a server treats its requests.
type Config struct {
	// A request is active from when it is admitted until its handler returns.
	// A Port drops what arrives beyond these limits.
	MaxActive, MaxActiveBytes int

	// Ordered makes a request wait until the one before it from the same sender is over.
	Ordered bool
}

// A Service is what the ports of one server share.
type Service struct {
	Config

	// Handle is called for each request, and may block. A panic is recovered and logged.
	Handle func(*Request)
	// Closed is called once for each Port, when its socket has been closed.
	Closed func()

	Received atomic.Int64 // datagrams read from a socket, whether handled or dropped
	Sent     atomic.Int64 // replies that the system took
	Dropped  atomic.Int64 // datagrams beyond the limits, and replies that the system refused
}

func (s *Service) countReplies(tried, refused int) {
	s.Sent.Add(int64(tried - refused))
	s.Dropped.Add(int64(refused))
}

// A Reactor is the poller and the workers that serve one [Port]. Only the polled
// backend uses Watch and Unwatch.
type Reactor interface {
	// Watch has receive called, on one goroutine, for as long as fd is readable.
	Watch(fd int, receive ReceiveFunc) error
	// Unwatch undoes a Watch that succeeded. A call of receive may still follow.
	Unwatch(fd int)
	// Submit runs a task, which delays no other if it blocks.
	Submit(task worker.Task)
}

// A ReceiveFunc reads one batch without blocking, and appends the tasks that its
// caller must run. failed says that the poller reported an error.
type ReceiveFunc func(failed bool, tasks []worker.Task) []worker.Task

// A socket is the part of a Port that depends on the backend.
type socket interface {
	// read passes what arrives to the port's admit, and blocks until stopReading.
	read() error
	// stopReading is called once, with the port's lock held, perhaps before read.
	stopReading()
	// send may delay m until flush, but only while the port has queued batches.
	send(m sys.Message)
	flush()
	// gathers reports whether send ever delays a message.
	gathers() bool
	// close follows stopReading and the last send.
	close()
}

// A Port is a socket that is being served.
type Port struct {
	service *Service
	reactor Reactor
	socket  socket
	local   netip.AddrPort

	// queuedBatches counts the batches whose last request has yet to start. That
	// request flushes the socket as it starts, so a delayed reply needs no timer.
	// A flusher that has yet to start counts as one too.
	queuedBatches atomic.Int32

	mu       sync.Mutex
	active   load
	senders  map[netip.AddrPort]*sender // those with an active request, if they are kept in order
	flushing bool                       // a flusher is queued or running
	stopped  bool
}

// A load measures some requests.
type load struct{ count, bytes int }

func (l *load) add(size int)    { l.count, l.bytes = l.count+1, l.bytes+size }
func (l *load) remove(size int) { l.count, l.bytes = l.count-1, l.bytes-size }

// Open returns a Port that takes conn over. If it fails, conn stays the caller's.
func Open(conn *net.UDPConn, service *Service, reactor Reactor) (*Port, error) {
	p := &Port{service: service, reactor: reactor}
	if addr, ok := conn.LocalAddr().(*net.UDPAddr); ok {
		p.local = netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), uint16(addr.Port))
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) {
		var wildcard *sys.Wildcard
		if p.local.Addr().IsUnspecified() {
			wildcard = sys.NewWildcard(fd)
		}
		p.socket, err = newSocket(p, conn, fd, wildcard)
	})
	if err = errors.Join(closed, err); err != nil {
		return nil, err
	}
	return p, nil
}

// Serve reads datagrams, and blocks until Close or a failure.
func (p *Port) Serve() error { return p.socket.read() }

// admit copies the messages that are within the limits, and appends a task for
// each one that need not wait for another.
func (p *Port) admit(messages []sys.Message, tasks []worker.Task) []worker.Task {
	p.service.Received.Add(int64(len(messages)))
	first := len(tasks)
	p.mu.Lock()
	for i := range messages {
		m := &messages[i]
		from := p.senders[m.Peer]
		if p.stopped || !p.hasRoom(from, len(m.Data)) {
			p.service.Dropped.Add(1)
			continue
		}
		r := newRequest(p, m)
		if p.active.add(len(m.Data)); p.service.Ordered {
			p.enqueue(from, r)
		}
		if from == nil {
			tasks = append(tasks, (*task)(r))
		}
	}
	p.mu.Unlock()

	// A custom runner may queue a task behind a blocked one, so no reply must wait for a task to start.
	if runner.Custom() != nil {
		for i := first; i < len(tasks); i++ {
			tasks[i] = runner.Task(context.Background(), tasks[i])
		}
		return tasks
	}
	if len(tasks) > first {
		tasks[len(tasks)-1].(*task).endsBatch = true
		p.queuedBatches.Add(1)
	}
	return tasks
}

// endBatch sends the replies that have been delayed for one queued batch.
func (p *Port) endBatch() {
	p.queuedBatches.Add(-1)
	p.socket.flush()
}

// hasRoom reports whether a request of size bytes is within the limits. If it has
// to wait for others from its sender, those count twice. A sender whose handler
// is stuck thus takes about half of the room that is left, and never all of it.
func (p *Port) hasRoom(from *sender, size int) bool {
	used := p.active
	if from != nil {
		used = load{used.count + from.active.count, used.bytes + from.active.bytes}
	}
	return used.count < p.service.MaxActive && used.bytes+size <= p.service.MaxActiveBytes
}

// finish frees r, whose handler has returned. If a request was waiting for that,
// finish returns it, and the caller must see that it is served.
func (p *Port) finish(r *Request) (next *Request) {
	p.mu.Lock()
	if p.active.remove(r.data.Len); r.sender != nil {
		next = p.dequeue(r)
	}
	gather := next != nil && next.next != nil && p.beginGathering()
	done := p.done()
	p.mu.Unlock()
	r.free()
	if gather {
		p.reactor.Submit((*flusher)(p))
	} else if done {
		p.closeSocket()
	}
	return next
}

// done reports whether the socket is no longer needed. The caller holds mu.
func (p *Port) done() bool { return p.stopped && p.active.count == 0 && !p.flushing }

// Close stops the reading, and does not wait. The socket stays open for replies
// until no request is active. A second Close does nothing.
func (p *Port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.stopped = true
		if p.socket.stopReading(); p.done() {
			go p.closeSocket()
		}
	}
	return nil
}

// closeSocket can block, as package net's Close waits for the user's own calls on the socket.
func (p *Port) closeSocket() {
	p.socket.close()
	p.service.Closed()
}
