package netpoll

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
)

// A Listener is a [net.Listener] that shows its descriptor. Those of this
// package block in Accept, and return a [Connection].
type Listener interface {
	net.Listener

	// Fd returns the descriptor, which stays the listener's, or -1 after Close.
	Fd() (fd int)
}

// Listen is net.Listen for a listener whose connections are a [Connection].
func Listen(network, address string) (net.Listener, error) { return CreateListener(network, address) }

// CreateListener is [Listen] with a more precise result. UDP gives [ErrUnsupported]: see [DatagramLoop].
func CreateListener(network, addr string) (l Listener, err error) {
	return listen(net.ListenConfig{}, network, addr)
}

// ListenReusePort is [Listen] with SO_REUSEPORT, so that several listeners can
// share an address. Linux, FreeBSD and DragonFly spread connections over them.
// Closing one resets the connections queued on it, so to restart a server
// without a loss use [ListenerFile] instead.
func ListenReusePort(network, address string) (net.Listener, error) {
	return listen(net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return sys.Control(raw, sys.SetReusePort)
	}}, network, address)
}

func listen(config net.ListenConfig, network, address string) (Listener, error) {
	if strings.HasPrefix(network, "udp") {
		return nil, Exception(ErrUnsupported, "UDP")
	}
	config.SetMultipathTCP(false) // older kernels refuse our TCP options on it
	origin, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	from, err := ownSource(origin)
	if err != nil {
		return nil, errors.Join(err, origin.Close())
	}
	return newListener(origin, from), nil
}

// ConvertListener makes a [Listener] of a *net.TCPListener or *net.UnixListener,
// and returns a Listener as it is. The result has its own duplicate of the
// descriptor, and closing it closes l too. [EventLoop.Serve] takes any
// net.Listener, and needs no conversion.
func ConvertListener(l net.Listener) (nl Listener, err error) {
	switch l := l.(type) {
	case Listener:
		return l, nil
	case *net.TCPListener, *net.UnixListener:
		from, err := duplicateSource(l)
		if err != nil {
			return nil, err
		}
		return newListener(l, from), nil
	}
	return nil, Exception(ErrUnsupported, fmt.Sprintf("converting a %T", l))
}

// ListenerFile returns a duplicate of l's descriptor, to pass to a child process
// in exec.Cmd.ExtraFiles; the child serves net.FileListener of it. From then on
// closing l leaves a unix socket's path in place. The caller closes the file.
func ListenerFile(l net.Listener) (*os.File, error) {
	if ours, ok := l.(*listener); ok {
		l = ours.origin
	}
	file, err := dupFile(l)
	if unix, ok := l.(*net.UnixListener); ok && err == nil {
		unix.SetUnlinkOnClose(false)
	}
	return file, err
}

// dupFile differs from package net's File methods in that passing the result to
// a child does not switch the socket to blocking mode.
func dupFile(l net.Listener) (*os.File, error) {
	socket, ok := l.(syscall.Conn)
	if !ok {
		return nil, Exception(ErrUnsupported, fmt.Sprintf("the descriptor of a %T", l))
	}
	fd, err := sys.DupOf(socket)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), l.Addr().String()), nil
}

// A source is where a listener gets its connections.
type source interface {
	// accept waits for a connection, and returns it ready to be opened and counted
	// by opts.loop. A foreign listener may give neither a connection nor an error.
	accept(opts *settings) (*connection, error)
	fd() int
	// close also closes the listener that the source was made from.
	close()
}

type listener struct {
	origin    net.Listener
	source    source
	foreign   bool // its connections are not plain sockets, so any of their methods may block
	closed    chan struct{}
	closeOnce sync.Once
}

func newListener(origin net.Listener, from source) *listener {
	return &listener{origin: origin, source: from, closed: make(chan struct{})}
}

// listenerFor prepares what Serve was given. It makes no duplicate, which would go
// on listening after the user closed origin. It never looks inside a wrapper,
// whose Accept may limit, decrypt or parse.
func listenerFor(origin net.Listener) (*listener, error) {
	switch origin := origin.(type) {
	case nil:
		return nil, errors.New("netpoll: nil listener")
	case *listener:
		return origin, nil
	case *net.TCPListener, *net.UnixListener:
		return newListener(origin, borrowedSource(origin)), nil
	}
	l := newListener(origin, &streamSource{ln: origin})
	l.foreign = true
	return l, nil
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		c, err := l.source.accept(&defaultSettings)
		if err != nil {
			return nil, err
		}
		if c.open(context.Background()) == nil { // a failure is that connection's alone
			return c, nil
		}
	}
}

// maxCloseWait bounds Close, and with it Shutdown. Package net's Close waits for
// every accept, and one that has blocked in the kernel ends only with the next client.
const maxCloseWait = time.Second

func (l *listener) Close() error {
	l.closeOnce.Do(func() {
		close(l.closed)
		done := make(chan struct{})
		go func() {
			defer close(done)
			l.source.close()
		}()
		waitFor(done, maxCloseWait)
	})
	return nil
}

// isClosed also notices a user closing package net's listener, which no event announces.
func (l *listener) isClosed() bool { return isClosed(l.closed) || (!l.foreign && l.Fd() < 0) }

func (l *listener) Addr() net.Addr { return l.origin.Addr() }
func (l *listener) Fd() (fd int)   { return l.source.fd() }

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
	c := newStreamed(conn, traitsOf(s.ln.Addr()), opts.loop)
	c.init(r, opts)
	return c
}

// newStreamed returns a connection that is served through conn's methods, and is
// yet to be initialised. loop may be nil.
func newStreamed(conn net.Conn, network traits, loop *eventLoop) *connection {
	c := &connection{traits: network}
	if stream := c.useStream(conn); stream.Wrapped() && loop != nil {
		stream.Resolve = interruptible(stream.Resolve, conn, loop.server.ShuttingDown())
	}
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
