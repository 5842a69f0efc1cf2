//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package udp

import (
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/worker"
)

// A polledSocket is read by a poller, a batch at a time.
type polledSocket struct {
	port     *Port
	conn     *net.UDPConn
	watched  bool          // guarded by the port's lock
	stopping chan struct{} // closed by stopReading

	inMu sync.Mutex // keeps close from overtaking a read
	fd   int        // a duplicate of conn's, so that no one else can close it; -1 once closed
	in   sys.Inbox

	outMu sync.Mutex
	out   outbox
}

// An outbox gathers replies to send them in one call. See [sys.Outbox].
type outbox interface {
	Fits(m sys.Message) bool
	Add(m sys.Message)
	Send(fd int) (tried, refused int)
}

func newSocket(p *Port, conn *net.UDPConn, fd uintptr, wildcard *sys.Wildcard) (socket, error) {
	duplicate, err := sys.Dup(fd)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	out := new(sys.Outbox)
	out.Init(duplicate)
	s := &polledSocket{port: p, conn: conn, stopping: make(chan struct{}), fd: duplicate, out: out}
	s.in.Init(wildcard)
	return s, nil
}

func (s *polledSocket) read() (err error) {
	s.port.mu.Lock()
	if !s.port.stopped {
		err = s.port.reactor.Watch(s.fd, s.receive)
		s.watched = err == nil
	}
	s.port.mu.Unlock()
	if err == nil {
		<-s.stopping
	}
	return err
}

func (s *polledSocket) stopReading() {
	if s.watched {
		s.port.reactor.Unwatch(s.fd)
	}
	close(s.stopping)
}

// receive is a [ReceiveFunc].
func (s *polledSocket) receive(failed bool, tasks []worker.Task) []worker.Task {
	var messages []sys.Message
	s.inMu.Lock()
	if s.fd >= 0 {
		if failed {
			sys.DropError(s.fd)
		}
		messages = s.in.Receive(s.fd)
	}
	s.inMu.Unlock()
	return s.port.admit(messages, tasks)
}

func (s *polledSocket) send(m sys.Message) {
	s.outMu.Lock()
	defer s.outMu.Unlock()
	if !s.out.Fits(m) {
		s.flushLocked()
	}
	// The count is read under the lock, so the flush that follows its fall cannot miss m.
	if s.out.Add(m); s.port.queuedBatches.Load() == 0 || !s.gathers() {
		s.flushLocked()
	}
}

func (s *polledSocket) gathers() bool { return sys.SendsBatches }

func (s *polledSocket) flush() {
	s.outMu.Lock()
	defer s.outMu.Unlock()
	s.flushLocked()
}

func (s *polledSocket) flushLocked() { s.port.service.countReplies(s.out.Send(s.fd)) }

func (s *polledSocket) close() {
	s.inMu.Lock()
	_ = unix.Close(s.fd)
	s.fd = -1
	s.inMu.Unlock()
	_ = s.conn.Close()
}
