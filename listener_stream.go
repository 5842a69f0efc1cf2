package netpoll

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sys"
)

// A streamSource serves any net.Listener through its Accept.
type streamSource struct {
	ln     net.Listener
	socket bool // ln is package net's own, so Close is known to end Accept
	// If so, close waits for the calls in progress, so that Shutdown cannot miss a
	// connection that one has just got.
	accepting sync.RWMutex
}

func (s *streamSource) accept(opts *options) (*connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	conn, err := s.next(opts.loop)
	if conn == nil {
		return nil, err
	}
	return s.connectionFor(conn, r, opts), nil
}

// next waits for a connection, and has loop count it.
func (s *streamSource) next(loop *eventLoop) (net.Conn, error) {
	s.accepting.RLock()
	defer s.accepting.RUnlock()
	for {
		if s.socket {
			_ = withDescriptor(s.ln.(syscall.Conn), sys.SetNonblock) // Accept reports a closed listener
		}
		conn, err := s.ln.Accept()
		switch {
		case s.socket && errors.Is(err, os.ErrDeadlineExceeded): // a deadline is for the user's own Accept
			_ = s.ln.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Time{})
			continue
		case conn == nil || err != nil:
			return nil, err
		case loop != nil:
			loop.server.Enter()
		}
		return conn, nil
	}
}

func (s *streamSource) connectionFor(conn net.Conn, r *reactor, opts *options) *connection {
	t := newStream(conn)
	if !s.socket && opts.loop != nil {
		t.addrs = interruptible(t.addrs, conn, opts.loop.server.ShuttingDown())
	}
	c := new(connection)
	c.init(r, t, opts, traitsOf(s.ln.Addr()))
	return c
}

// interruptible keeps a silent peer from holding up Shutdown where conn's
// addresses come from the peer, as under the PROXY protocol. Once ask has waited
// as long as Shutdown waits for any silent peer, stop closes conn, which ends it.
func interruptible(ask func() *addresses, conn net.Conn, stop <-chan struct{}) func() *addresses {
	return sync.OnceValue(func() *addresses {
		answered := make(chan struct{})
		defer close(answered)
		late := time.AfterFunc(time.Second, func() {
			select {
			case <-stop:
				_ = conn.Close()
			case <-answered:
			}
		})
		defer late.Stop()
		return ask()
	})
}

// knownAddresses is for the library's own errors and logs, which must not wait
// for a peer. It leaves out those of a wrapper that has yet to give any input.
func (c *connection) knownAddresses() *addresses {
	if s, ok := c.transport.(*stream); ok && s.socket() == nil && c.in.WritePos() == 0 {
		return new(addresses)
	}
	return c.transport.addresses()
}

func (s *streamSource) fd() int {
	if socket, ok := s.ln.(syscall.Conn); ok {
		return descriptorOf(socket)
	}
	return -1
}

func (s *streamSource) close() {
	if _ = s.ln.Close(); s.socket { // the user may have closed it already
		s.accepting.Lock()
		defer s.accepting.Unlock()
	}
}
