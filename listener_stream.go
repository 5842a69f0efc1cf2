package netpoll

import (
	"net"
	"sync"
	"syscall"
)

// A streamSource serves any net.Listener through its Accept.
type streamSource struct {
	ln net.Listener
	// If Close is known to end Accept promptly, close waits for the calls in
	// progress, so that Shutdown cannot miss a connection that one has just got.
	prompt    bool
	accepting sync.RWMutex
}

func (s *streamSource) accept(opts *options) (*connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	s.accepting.RLock()
	defer s.accepting.RUnlock()
	conn, err := s.ln.Accept()
	if conn == nil || err != nil {
		return nil, err
	}
	if opts.loop != nil {
		opts.loop.enter()
	}
	c := new(connection)
	c.init(r, newStream(conn), opts, traitsOf(s.ln.Addr()))
	return c, nil
}

func (s *streamSource) fd() int {
	if socket, ok := s.ln.(syscall.Conn); ok {
		return descriptorOf(socket)
	}
	return -1
}

func (s *streamSource) setPrivate(bool) {}

func (s *streamSource) close() {
	if _ = s.ln.Close(); s.prompt {
		s.accepting.Lock()
		defer s.accepting.Unlock()
	}
}
