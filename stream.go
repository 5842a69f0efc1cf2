package netpoll

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/sys"
)

// A stream is the transport over a net.Conn. Goroutines make its blocking calls
// and report to the connection as a poller would: one reads for as long as it
// lives, and one is started for each write. No deadline is ever passed down,
// since some connections, such as TLS, cannot recover from a timeout.
type stream struct {
	conn    net.Conn
	addrs   func() *addresses // called late, as a wrapper may have to read them from the peer
	tcp     *net.TCPConn      // conn itself, or the socket inside it; nil if there is none to be found
	adopted *os.File          // the descriptor given to NewFDConnection

	mu       sync.Mutex
	owner    *connection
	reading  bool
	input    []byte // read and not yet taken
	inputErr error
	taken    sync.Cond
	busy     bool         // a Write or CloseWrite is in progress
	inFlight int          // the size of the Write in progress, or of the one that failed
	output   *block.Block // and its bytes
	write    func()       // writeOutput, made once to save an allocation per write
	wrote    bool
	shutNext bool // closeWrite awaits that write
	shut     bool
	sendErr  error
	closed   bool
}

type closeWriter interface{ CloseWrite() error }

// A layered connection, such as a tls.Conn, tells what it runs over.
type layered interface{ NetConn() net.Conn }

func tcpBeneath(conn net.Conn) *net.TCPConn {
	tcp, _ := embedded[net.TCPConn](conn)
	if outer, ok := conn.(layered); ok && tcp == nil {
		tcp, _ = embedded[net.TCPConn](outer.NetConn())
	}
	return tcp
}

func newStream(conn net.Conn) *stream {
	s := &stream{conn: conn, tcp: tcpBeneath(conn)}
	s.taken.L, s.write = &s.mu, s.writeOutput
	s.addrs = sync.OnceValue(func() *addresses { return &addresses{conn.LocalAddr(), conn.RemoteAddr()} })
	return s
}

func (s *stream) watch(_ *connection, want readiness) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if want&readable != 0 && !s.reading {
		s.reading = true
		go s.readAll(s.owner)
	}
	return nil
}

func (s *stream) readAll(c *connection) {
	const idleSize = 2 << 10
	smallest := idleSize
	if c.state.has(packets) {
		smallest = maxPacket
	}
	var raw syscall.RawConn
	if socket := s.socket(); socket != nil {
		raw, _ = socket.SyscallConn() // fails only for a nil connection
	}
	var buf *block.Block
	for size := smallest; ; {
		// A read holds its buffer for as long as the peer is silent, so a large one waits without.
		waits := size > idleSize && raw != nil
		if buf != nil && (waits || size != len(buf.Buf)) {
			buf.Release()
			buf = nil
		}
		if waits {
			sys.AwaitInput(raw)
		}
		if buf == nil {
			if buf = block.Get(size); raw == nil {
				clear(buf.Buf) // a wrapper may look at it, or count bytes that it has not filled
			}
		}
		n, err := s.conn.Read(buf.Buf)
		s.mu.Lock()
		s.input, s.inputErr = buf.Buf[:n], err
		s.mu.Unlock()
		if err != nil {
			c.notice(readable | hungUp)
			return
		}
		if c.notice(readable); !s.awaitTaken() {
			return
		}
		if size = smallest; n == len(buf.Buf) { // more is likely to follow
			size = max(size, min(8*n, buffer.ReadSize))
		}
	}
}

func (s *stream) awaitTaken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.input) > 0 && !s.closed {
		s.taken.Wait()
	}
	s.input = nil
	return !s.closed
}

func (s *stream) recv(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := copy(p, s.input)
	if s.input = s.input[n:]; len(s.input) > 0 {
		return n, nil
	}
	s.taken.Signal()
	switch {
	case s.inputErr == nil:
		return n, errWouldBlock
	case errors.Is(s.inputErr, io.EOF):
		return n, io.EOF
	}
	return n, s.inputErr
}

func (s *stream) send(head *block.Block, offset int, _ bool) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.sendErr != nil:
		return 0, s.sendErr
	case s.busy:
		return 0, errWouldBlock
	case head == nil:
		return 0, nil
	case s.shut:
		return 0, syscall.EPIPE
	}
	// A copy, because the write goes on after a timeout, when the caller's memory is its own again.
	s.output = gather(head, offset, maxPacket)
	s.inFlight, s.busy, s.wrote = s.output.Len, true, true
	go s.write()
	return s.inFlight, errWouldBlock
}

func (s *stream) writeOutput() {
	_, err := s.conn.Write(s.output.Bytes())
	s.output.Release()
	s.output = nil
	s.complete(err)
}

// complete reports that a blocking call on the writing side is over.
func (s *stream) complete(err error) {
	s.mu.Lock()
	if s.busy, s.sendErr = false, err; err == nil {
		if s.inFlight = 0; s.shutNext {
			s.startShut()
		}
	}
	s.mu.Unlock()
	s.owner.notice(writable)
}

func (s *stream) closeWrite() error {
	if _, ok := s.conn.(closeWriter); !ok {
		return Exception(ErrUnsupported, "CloseWrite on this connection")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutNext = !s.shut; s.shutNext && !s.busy && s.sendErr == nil {
		s.startShut()
	}
	return nil
}

func (s *stream) startShut() {
	s.shutNext, s.shut, s.busy = false, true, true
	go func() { s.complete(s.conn.(closeWriter).CloseWrite()) }()
}

func (s *stream) undelivered(beforeReset bool) (out undelivered) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch isSocket := s.socket() != nil; {
	case !s.wrote:
	case s.tcp != nil && (isSocket || beforeReset):
		s.withTCP(func(fd int) { out = unacknowledged(fd, s.shut) })
	case !isSocket: // waiting blindly would keep the peer from seeing the end, unless that can be sent first
		_, out.unsure = s.conn.(closeWriter)
	}
	out.ours = s.inFlight
	return out
}

func (s *stream) withTCP(call func(fd int)) {
	if s.tcp != nil {
		_ = withDescriptor(s.tcp, func(fd uintptr) error {
			call(int(fd))
			return nil
		})
	}
}

func (s *stream) close(reset bool) {
	s.mu.Lock()
	s.closed = true
	s.taken.Signal()
	s.mu.Unlock()
	if reset && s.tcp != nil {
		_ = s.tcp.SetLinger(0) // fails only if it has been reset
	} else {
		s.withTCP(func(fd int) { _ = sys.CloseInBackground(fd) })
	}
	if s.adopted != nil {
		_ = s.adopted.Close()
	}
	if s.socket() != nil {
		_ = s.conn.Close()
		return
	}
	go func() { // a wrapper's Close may block, and has nobody to report to
		if outer, ok := s.conn.(layered); ok && reset {
			_ = outer.NetConn().Close() // first, or the layer would announce a clean end
		}
		_ = s.conn.Close()
	}()
}

// socket returns the connection if it is package net's own, and not a wrapper.
func (s *stream) socket() syscall.Conn {
	switch conn := s.conn.(type) {
	case *net.TCPConn:
		return conn
	case *net.UnixConn:
		return conn
	}
	return nil
}

func (s *stream) fd() int {
	if s.adopted != nil {
		return descriptorOf(s.adopted)
	}
	if socket := s.socket(); socket != nil {
		return descriptorOf(socket)
	}
	return -1
}

func (s *stream) setKeepAlive(secs int) error {
	conn, ok := s.conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	err := withDescriptor(conn, func(fd uintptr) error { return sys.SetKeepAlive(int(fd), secs) })
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.Join(conn.SetKeepAlive(true), conn.SetKeepAlivePeriod(time.Duration(secs)*time.Second))
	}
	return err
}

func (s *stream) detach(*connection) error {
	return Exception(ErrUnsupported, "Detach on the portable backend")
}

func (s *stream) push()                 {}
func (s *stream) addresses() *addresses { return s.addrs() }
