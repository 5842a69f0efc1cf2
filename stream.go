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
	"github.com/netpoll/netpoll/internal/sys"
)

// A stream is the transport over a net.Conn. Goroutines make its blocking calls
// and report to the connection as a poller would: one reads for as long as it
// lives, and one is started for each write. No deadline is ever passed down,
// since some connections, such as TLS, cannot recover from a timeout.
type stream struct {
	conn    net.Conn
	addrs   func() *addresses // called late, as a wrapper may have to read them from the peer
	adopted *os.File          // the descriptor given to NewFDConnection

	mu       sync.Mutex
	owner    *connection
	reading  bool
	input    []byte // read and not yet taken
	inputErr error
	taken    sync.Cond
	inFlight int          // the size of the write in progress
	output   *block.Block // and its bytes
	write    func()       // writeOutput, made once to save an allocation per write
	wrote    bool
	shutNext bool // closeWrite awaits that write
	shut     bool
	sendErr  error
	closed   bool
}

type closeWriter interface{ CloseWrite() error }

func newStream(conn net.Conn) *stream {
	s := &stream{conn: conn}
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
	smallest := 2 << 10
	if c.state.has(packets) {
		smallest = maxPacket
	}
	buf := block.Get(smallest)
	for {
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
		size := smallest
		if n == len(buf.Buf) { // more is likely to follow
			size = max(size, readSize)
		}
		if size != len(buf.Buf) {
			buf.Release()
			buf = block.Get(size)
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
	case s.inFlight > 0:
		return 0, errWouldBlock
	case head == nil:
		return 0, nil
	case s.shut:
		return 0, syscall.EPIPE
	}
	// A copy, because the write goes on after a timeout, when the caller's memory is its own again.
	s.output = gather(head, offset, maxPacket)
	s.inFlight, s.wrote = s.output.Len, true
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
	s.inFlight, s.sendErr = 0, err
	if s.shutNext && err == nil {
		s.startShut()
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
	if s.shutNext = !s.shut; s.shutNext && s.inFlight == 0 {
		s.startShut()
	}
	return nil
}

func (s *stream) startShut() {
	s.shutNext, s.shut, s.inFlight = false, true, 1
	go func() { s.complete(s.conn.(closeWriter).CloseWrite()) }()
}

func (s *stream) undelivered(inputEnded bool) (n int, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if inputEnded || !s.wrote || s.sendErr != nil {
		return s.inFlight, true
	}
	switch conn := s.conn.(type) {
	case *net.TCPConn:
		_ = withDescriptor(conn, func(fd uintptr) error {
			n, known = sys.Unacknowledged(fd)
			return nil
		})
	case *net.UnixConn:
		known = true
	default: // waiting blindly would keep the peer from seeing the end, unless that can be sent first
		_, canShut := conn.(closeWriter)
		known = !canShut
	}
	return n + s.inFlight, known
}

func (s *stream) close() {
	s.mu.Lock()
	s.closed = true
	s.taken.Signal()
	s.mu.Unlock()
	if s.adopted != nil {
		_ = s.adopted.Close()
	}
	if s.socket() != nil {
		_ = s.conn.Close()
	} else {
		go s.conn.Close() //nolint:errcheck // a wrapper's Close may block, and has nobody to report to
	}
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
