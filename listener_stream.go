package netpoll

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
)

// A streamSource serves any net.Listener through its Accept.
type streamSource struct {
	ln    net.Listener
	plain bool // ln is package net's own
	// Closing package net's own listener waits for the calls in progress, so that
	// Shutdown cannot miss a connection that one has just got.
	accepting sync.RWMutex
}

func (s *streamSource) accept(opts *settings) (*connection, error) {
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
		if s.plain {
			_ = sys.WithDescriptor(s.ln.(syscall.Conn), sys.SetNonblock) // Accept reports a closed listener
		}
		conn, err := s.ln.Accept()
		switch {
		case s.plain && errors.Is(err, os.ErrDeadlineExceeded): // a deadline is for the user's own Accept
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

func (s *streamSource) connectionFor(conn net.Conn, r *reactor, opts *settings) *connection {
	c := &connection{traits: traitsOf(s.ln.Addr())}
	if stream := c.useStream(conn); !s.plain && opts.loop != nil {
		stream.Resolve = interruptible(stream.Resolve, conn, opts.loop.server.ShuttingDown())
	}
	c.init(r, opts)
	return c
}

// interruptible keeps a silent peer from holding up Shutdown where conn's
// addresses come from the peer, as under the PROXY protocol. Once ask has waited
// as long as Shutdown waits for any silent peer, stop closes conn, which ends it.
func interruptible(ask func() *transport.Addresses, conn net.Conn, stop <-chan struct{}) func() *transport.Addresses {
	return sync.OnceValue(func() *transport.Addresses {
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

func (s *streamSource) fd() int {
	if socket, ok := s.ln.(syscall.Conn); ok {
		return sys.DescriptorOf(socket)
	}
	return -1
}

func (s *streamSource) close() {
	if _ = s.ln.Close(); s.plain { // the user may have closed it already
		s.accepting.Lock()
		defer s.accepting.Unlock()
	}
}
