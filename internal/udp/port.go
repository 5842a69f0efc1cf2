// Package udp serves UDP sockets. It reads datagrams in batches, bounds how many
// await or occupy a handler, and gathers the replies into batches too.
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

// A request is active from when it is admitted until its handler returns. These
// are the limits for one Port, which drops what arrives beyond them.
const (
	maxActive      = 4096
	maxActiveBytes = 8 << 20
)

// A Service is what the ports of one server share.
type Service struct {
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

// A Reactor is the poller and the workers that serve one [Port]. The polled
// backend uses Watch and Unwatch, and the portable one uses Submit.
type Reactor interface {
	// Watch has receive called, on one goroutine, for as long as fd is readable.
	Watch(fd int, receive ReceiveFunc) error
	// Unwatch undoes a Watch that succeeded. A call of receive may still follow.
	Unwatch(fd int)
	// Submit runs tasks, so that one that blocks delays no other.
	Submit(tasks ...worker.Task)
}

// A ReceiveFunc reads one batch without blocking, and appends a task for each
// request, which its caller must run. failed says that the poller reported an error.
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
	// close follows stopReading and the last send.
	close()
}

// A Port is a socket that is being served.
type Port struct {
	service *Service
	socket  socket
	local   netip.AddrPort

	// queuedBatches counts the batches whose last request has yet to start. That
	// request flushes the socket as it starts, so a delayed reply needs no timer.
	queuedBatches atomic.Int32

	mu                  sync.Mutex
	active, activeBytes int
	stopped             bool
}

// Open returns a Port that takes conn over. If it fails, conn stays the caller's.
func Open(conn *net.UDPConn, service *Service, reactor Reactor) (*Port, error) {
	p := &Port{service: service}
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
		p.socket, err = newSocket(p, conn, fd, wildcard, reactor)
	})
	if err = errors.Join(closed, err); err != nil {
		return nil, err
	}
	return p, nil
}

// Serve reads datagrams, and blocks until Close or a failure.
func (p *Port) Serve() error { return p.socket.read() }

// admit copies the messages that are within the limits, and appends their tasks.
func (p *Port) admit(messages []sys.Message, tasks []worker.Task) []worker.Task {
	p.service.Received.Add(int64(len(messages)))
	first := len(tasks)
	p.mu.Lock()
	for i := range messages {
		m := &messages[i]
		if p.stopped || p.active == maxActive || p.activeBytes+len(m.Data) > maxActiveBytes {
			p.service.Dropped.Add(1)
			continue
		}
		p.active, p.activeBytes = p.active+1, p.activeBytes+len(m.Data)
		tasks = append(tasks, (*task)(newRequest(p, m)))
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

// finish notes that the handler of a request of size bytes has returned.
func (p *Port) finish(size int) {
	p.mu.Lock()
	p.active, p.activeBytes = p.active-1, p.activeBytes-size
	last := p.stopped && p.active == 0
	p.mu.Unlock()
	if last {
		p.closeSocket()
	}
}

// Close stops the reading, and does not wait. The socket stays open for replies
// until no request is active. A second Close does nothing.
func (p *Port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.stopped = true
		if p.socket.stopReading(); p.active == 0 {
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
