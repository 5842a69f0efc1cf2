//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
)

// A udpSocket is read by a poller, a batch at a time.
type udpSocket struct {
	port  *port
	token token

	inMu sync.Mutex // keeps close from overtaking a read
	fd   int        // a duplicate, so that no one else can close it; -1 once closed
	in   sys.Inbox

	outMu sync.Mutex
	out   sys.Outbox
}

func (s *udpSocket) open(p *port) (err error) {
	if s.fd, err = dup(p.conn); err != nil {
		return err
	}
	s.port = p
	s.in.Init(p.wildcard)
	s.out.Init(s.fd)
	p.reactor.add(s, &s.token)
	return nil
}

func (s *udpSocket) read() error {
	p := s.port
	p.mu.Lock()
	var err error
	if !p.stopped {
		// Always by level: one batch a round is then fair to the poller's other sockets.
		err = p.reactor.poller.watch(s.fd, s.token, 0, readable)
	}
	p.mu.Unlock()
	if err == nil {
		<-p.loop.server.ShuttingDown()
	}
	return err
}

func (s *udpSocket) stopReading() {
	_ = s.port.reactor.poller.watch(s.fd, s.token, readable, 0) // fails if reading never began
	s.port.reactor.remove(s.token)
}

// handle leaves b.bytes alone, as polling without sleep would cost more here than it gains.
func (s *udpSocket) handle(what readiness, b *batch) {
	var messages []sys.Message
	s.inMu.Lock()
	if s.fd >= 0 {
		if what&hungUp != 0 {
			sys.DropError(s.fd)
		}
		messages = s.in.Receive(s.fd)
	}
	s.inMu.Unlock()
	b.Tasks = s.port.admit(messages, b.Tasks)
}

func (s *udpSocket) send(m sys.Message) {
	s.outMu.Lock()
	defer s.outMu.Unlock()
	if !s.out.Fits(m) {
		s.sendHeld()
	}
	if s.out.Add(m); s.port.unstarted.Load() == 0 || !sys.SendsBatches {
		s.sendHeld()
	}
}

func (s *udpSocket) flush() {
	s.outMu.Lock()
	defer s.outMu.Unlock()
	s.sendHeld()
}

func (s *udpSocket) sendHeld() { s.port.loop.countReplies(s.out.Send(s.fd)) }

func (s *udpSocket) close() {
	s.inMu.Lock()
	defer s.inMu.Unlock()
	_ = unix.Close(s.fd)
	s.fd = -1
}
