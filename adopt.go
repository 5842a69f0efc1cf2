package netpoll

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/sys"
)

// Adopt makes a [Connection] of one that was opened elsewhere: by a net.Dialer,
// through a tunnel, or hijacked from net/http. It takes conn over, clears its
// deadlines, and closes it if it fails. The caller must not use or close conn again.
//
// A TCP, unix or UDP socket of package net's moves to a poller, with its addresses
// and socket options. So does a Connection with no handler, such as one from
// [Listener.Accept], with its buffered input; it ends as by Detach. Anything else,
// such as a wrapper, a *tls.Conn or a net.Pipe, is served as a byte stream through
// its own methods, at one goroutine.
//
// A handler, its framer and its timeouts can be tested on a net.Pipe, also in
// testing/synctest, where they go by the bubble's clock. Close both ends before the
// bubble ends. A real socket works there too, but its timeouts take real time.
//
// Adopt runs any TLS handshake and OnPrepare before it returns. As after [Dial],
// the caller must close the result unless it has an OnRequest or OnConnect callback.
func Adopt(conn net.Conn, options ...Option) (Connection, error) {
	if conn == nil {
		return nil, errors.New("netpoll: Adopt of a nil connection")
	}
	c, err := prepareAdoption(conn, options)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	if err := c.open(context.Background()); err != nil {
		return nil, err
	}
	return c.self(), nil
}

// WithInput gives [Adopt] bytes that have been read from the connection already,
// such as those in a bufio.Reader. It copies them, and they come first in the input.
func WithInput(p []byte) Option {
	return Option{func(s *settings) { s.forAdoption().input = p }}
}

// WithEventLoop has [Adopt] treat the connection as if loop had accepted it: it gets
// the loop's handler and options, WithTLS included, and Shutdown waits for it. Adopt's
// other options override the loop's. The loop need not be serving a listener.
//
// Adopt does not wait for room. It fails with [ErrMaxConnections] if the loop is
// full, and with [ErrShutdown] once Shutdown has begun.
func WithEventLoop(loop EventLoop) Option {
	return Option{func(s *settings) {
		a := s.forAdoption()
		a.joins, a.loop = true, loop
	}}
}

// An adoption holds the options that only Adopt takes.
type adoption struct {
	options int // how many of them were given
	input   []byte
	joins   bool
	loop    EventLoop
}

func (s *settings) forAdoption() *adoption {
	if s.adoption == nil {
		s.adoption = new(adoption)
	}
	s.adoption.options++
	return s.adoption
}

// adoptionSettings is newSettings for Adopt. If no option changes the loop's
// settings or the defaults it returns those, which saves each connection a copy.
func adoptionSettings(list []Option) (s *settings, input []byte, err error) {
	a, base := defaultSettings.with(list).adoption, &defaultSettings
	if a == nil {
		a = new(adoption)
	}
	if a.joins {
		loop, err := loopOf("WithEventLoop", a.loop)
		if err != nil {
			return nil, nil, err
		}
		base = loop.opts
	}
	if a.options == len(list) {
		return base, a.input, nil
	}
	s = base.with(list)
	s.adoption = nil
	return s, a.input, s.validate()
}

// prepareAdoption returns a connection that is ready to be opened. If it fails, conn is still to be closed.
func prepareAdoption(conn net.Conn, options []Option) (*connection, error) {
	s, input, err := adoptionSettings(options)
	if err != nil {
		return nil, err
	}
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	if s.loop != nil {
		if err := s.loop.admit(); err != nil {
			return nil, err
		}
	}
	c, buffered, err := takeOver(conn, s.loop)
	if err != nil {
		if s.loop != nil {
			s.loop.freeSeat()
			s.loop.server.Leave()
		}
		return nil, err
	}
	if s.loop == nil {
		c.traits |= dialled
	}
	c.preload(input)
	c.preload(buffered)
	c.init(r, s)
	return c, nil
}

// admit counts an adopted connection as accepting one would.
func (l *eventLoop) admit() (err error) {
	l.server.Enter() // first, so that Shutdown either waits for it or is seen below
	switch {
	case l.server.Stopping():
		err = ErrShutdown
	case !l.tryTakeSeat():
		err = ErrMaxConnections
	default:
		return nil
	}
	l.server.Leave()
	return err
}

// takeOver returns a connection over conn that is yet to be initialised, and the input that conn held.
func takeOver(conn net.Conn, loop *eventLoop) (c *connection, buffered []byte, err error) {
	network, isSocket := socketNetwork(conn)
	if err := conn.SetDeadline(time.Time{}); err != nil && isSocket { // others need not have deadlines
		return nil, nil, err
	}
	if old, ok := ourOwn(conn); ok {
		if c, buffered, err = old.handOver(); c != nil || err != nil {
			return c, buffered, err
		}
	} else if isSocket {
		_ = sys.WithDescriptor(conn.(socketConn), sys.SetNonblock) // Fd of its File makes it blocking
		if c, err = moveSocket(conn.(socketConn), network); err == nil {
			return c, nil, nil
		}
		// There is no descriptor to spare, which is no reason to drop conn.
	}
	return newStreamed(conn, networkTraits(network), loop), nil, nil
}

// socketNetwork reports whether conn is one of package net's sockets, and of which kind.
func socketNetwork(conn net.Conn) (network string, isSocket bool) {
	switch conn.(type) {
	case *net.TCPConn:
		return "tcp", true
	case *net.UDPConn:
		return "udp", true
	case *net.UnixConn:
		for _, end := range []net.Addr{conn.LocalAddr(), conn.RemoteAddr()} { // either may be unnamed
			if end, _ := end.(*net.UnixAddr); end != nil {
				return end.Net, true
			}
		}
		return "unix", true
	}
	return "", false
}

// networkTraits is traitsOf for a result of socketNetwork.
func networkTraits(network string) traits {
	if network == "udp" {
		return packets
	}
	return traitsOf(&net.UnixAddr{Net: network})
}

// A movableSocket can pass its descriptor on to a new connection, once it is detached.
type movableSocket interface{ successor() *connection }

// handOver is takeOver for a connection of ours. It returns no connection if c
// cannot move, and has to be served through its methods.
func (c *connection) handOver() (next *connection, buffered []byte, err error) {
	if own := c.callbacks(); own.onRequest != nil || own.onConnect != nil {
		return nil, nil, errors.New("netpoll: Adopt of a Connection that has a handler")
	}
	_ = c.SetReadTimeout(0)
	_ = c.SetWriteTimeout(0)
	if _, err := c.Write(nil); err != nil && !c.state.has(outputEnded) { // the output so far goes first
		return nil, nil, err
	}
	socket, ok := c.socket.(movableSocket)
	if !ok || c.traits.has(packets) || c.upper.Load() != nil {
		return nil, nil, nil
	}
	if err := c.Detach(); err != nil {
		return nil, nil, err
	}
	next = socket.successor()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.inputErr(); err != nil { // the kernel reports a reset only once
		next.endInput(err)
	}
	return next, c.in.Clone(c.Len()), nil
}

// preload adds a copy of p to the input of a connection that nobody else knows yet.
func (c *connection) preload(p []byte) {
	if len(p) == 0 {
		return
	}
	if c.keepsMessages() {
		c.messages().Add(len(p))
	}
	c.in.Add(block.Copy(p))
	c.markHeard()
}
