package transport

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
	"github.com/netpoll/netpoll/internal/unwrap"
)

const (
	// idleReadSize is the buffer that a silent peer may tie up.
	idleReadSize = 2 << 10
	// maxPacket is above the largest message that a unix socket sends by default.
	maxPacket = 256 << 10
)

// A Stream is a [Socket] over a net.Conn. Goroutines make its blocking calls and
// report to the owner as a poller would: one reads for as long as it lives, and
// one is started for each write. No deadline is ever passed down, since some
// connections, such as TLS, cannot recover from a timeout.
type Stream struct {
	// Resolve gives the addresses. It is called late, as a wrapper may have to
	// read them from the peer, and may be replaced before the Stream is used.
	Resolve func() *Addresses
	// Adopted, if set, is closed with the Stream, and is the descriptor that it shows.
	Adopted *os.File
	// Inner, if set, is a connection that conn wraps, and that is not package net's.
	Inner Inner

	conn     net.Conn
	tcp      *net.TCPConn // conn itself, or the socket inside it; nil if there is none to be found
	owner    Owner
	readSize int

	mu       sync.Mutex
	reading  bool
	input    []byte // read and not yet taken
	inputErr error
	taken    sync.Cond
	busy     bool         // a Write or CloseWrite is in progress
	inFlight int          // the size of the Write in progress, or of the one that failed
	output   *block.Block // and its bytes
	write    func()       // writeOutput, made once to save an allocation per write
	wrote    bool
	wantRoom bool // the last Watch asked for Writable
	shutNext bool // CloseWrite awaits that write
	shut     bool
	sendErr  error
	closed   bool
	controls int       // calls of Control in progress
	closing  sync.Once // of conn, which Reset may need to close before Close does
}

// An Inner is a connection of netpoll's own inside a wrapper.
type Inner interface {
	syscall.Conn
	// Abort drops its output, and resets its peer.
	Abort() error
}

type closeWriter interface{ CloseWrite() error }

// A layered connection, such as a tls.Conn, tells what it runs over.
type layered interface{ NetConn() net.Conn }

var tcpFinder unwrap.Finder[net.TCPConn, syscall.Conn]

// Beneath returns what finder finds in conn, or else in the connection that conn runs over.
func Beneath[T, I any](conn net.Conn, finder *unwrap.Finder[T, I]) *T {
	found, _ := finder.Find(conn)
	if outer, ok := conn.(layered); ok && found == nil {
		found, _ = finder.Find(outer.NetConn())
	}
	return found
}

// NewStream takes conn over. packets says that a read drops what it has no room for.
func NewStream(conn net.Conn, owner Owner, packets bool) *Stream {
	s := &Stream{conn: conn, tcp: Beneath(conn, &tcpFinder), owner: owner, readSize: idleReadSize}
	if packets {
		s.readSize = maxPacket
	}
	s.taken.L, s.write = &s.mu, s.writeOutput
	s.Resolve = sync.OnceValue(func() *Addresses { return &Addresses{conn.LocalAddr(), conn.RemoteAddr()} })
	return s
}

// Watch starts the reading goroutine. The owner hears of everything, wanted or not.
func (s *Stream) Watch(_ Owner, want Readiness) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if want&Readable != 0 && !s.reading {
		s.reading = true
		go s.readAll()
	}
	wanted := want&Writable != 0
	if wanted && !s.wantRoom && !s.busy { // as a poller reports a condition that holds already
		go s.owner.Notice(Writable)
	}
	s.wantRoom = wanted
	return nil
}

func (s *Stream) readAll() {
	var raw syscall.RawConn
	if !s.Wrapped() {
		raw, _ = s.conn.(syscall.Conn).SyscallConn() // fails only for a nil connection
	}
	var buf *block.Block
	for size := s.readSize; ; {
		// A read holds its buffer for as long as the peer is silent, so a large one waits without.
		waits := size > idleReadSize && raw != nil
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
			s.owner.Notice(Readable | HungUp)
			return
		}
		if s.owner.Notice(Readable); !s.awaitTaken() {
			return
		}
		if size = s.readSize; n == len(buf.Buf) { // more is likely to follow
			size = max(size, min(8*n, buffer.ReadSize))
		}
	}
}

func (s *Stream) awaitTaken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.input) > 0 && !s.closed {
		s.taken.Wait()
	}
	s.input = nil
	return !s.closed
}

// Recv implements [Layer].
func (s *Stream) Recv(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := copy(p, s.input)
	if s.input = s.input[n:]; len(s.input) > 0 {
		return n, nil
	}
	return n, s.allTaken()
}

// RecvMessage implements [Socket].
func (s *Stream) RecvMessage() (b *block.Block, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.input) > 0 || (s.input != nil && s.inputErr == nil) {
		b = block.Copy(s.input)
	}
	if s.input = nil; b != nil && b.Len == 0 {
		return b, nil
	}
	return b, s.allTaken()
}

// allTaken lets the reading goroutine go on, and says what follows its last read.
func (s *Stream) allTaken() error {
	s.taken.Signal()
	switch {
	case s.inputErr == nil:
		return ErrWouldBlock
	case errors.Is(s.inputErr, io.EOF):
		return io.EOF
	}
	return s.inputErr
}

// Send implements [Layer].
func (s *Stream) Send(head *block.Block, offset int, _ bool) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.sendErr != nil:
		return 0, s.sendErr
	case s.busy:
		return 0, ErrWouldBlock
	case head == nil:
		return 0, nil
	case s.shut:
		return 0, syscall.EPIPE
	}
	// A copy, because the write goes on after a timeout, when the caller's memory is its own again.
	s.output = block.Join(head, offset, maxPacket)
	s.inFlight, s.busy, s.wrote = s.output.Len, true, true
	go s.write()
	return s.inFlight, ErrWouldBlock
}

func (s *Stream) writeOutput() {
	_, err := s.conn.Write(s.output.Bytes())
	s.output.Release()
	s.output = nil
	s.complete(err)
}

// complete reports that a blocking call on the writing side is over.
func (s *Stream) complete(err error) {
	s.mu.Lock()
	if s.busy, s.sendErr = false, err; err == nil {
		if s.inFlight = 0; s.shutNext {
			s.startShut()
		}
	}
	s.mu.Unlock()
	s.owner.Notice(Writable)
}

// CloseWrite implements [Layer].
func (s *Stream) CloseWrite() error {
	if _, ok := s.conn.(closeWriter); !ok {
		return errors.ErrUnsupported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shutNext = !s.shut; s.shutNext && !s.busy && s.sendErr == nil {
		s.startShut()
	}
	return nil
}

func (s *Stream) startShut() {
	s.shutNext, s.shut, s.busy = false, true, true
	go func() { s.complete(s.conn.(closeWriter).CloseWrite()) }()
}

// Undelivered implements [Layer].
func (s *Stream) Undelivered(beforeReset bool) (out Undelivered) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.wrote:
	case s.tcp != nil && (!s.Wrapped() || beforeReset):
		s.WithTCP(func(fd int) { out = Unacknowledged(fd, s.shut) })
	case s.Wrapped(): // waiting blindly would keep the peer from seeing the end, unless that can be sent first
		_, out.Unsure = s.conn.(closeWriter)
	}
	out.Ours = s.inFlight
	return out
}

// WithTCP implements [Socket].
func (s *Stream) WithTCP(call func(fd int)) {
	if s.tcp != nil {
		_ = sys.WithDescriptor(s.tcp, func(fd uintptr) error {
			call(int(fd))
			return nil
		})
	}
}

// Control implements [Socket].
func (s *Stream) Control(call func(fd uintptr)) error {
	socket := s.lender()
	if socket == nil {
		return errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return errors.Join(errors.ErrUnsupported, err)
	}
	defer s.countControls(-1)
	if closed := s.countControls(1); closed {
		return net.ErrClosed
	}
	return raw.Control(call)
}

// lender returns what can lend the descriptor, or nil.
func (s *Stream) lender() syscall.Conn {
	switch {
	case s.tcp != nil:
		return s.tcp
	case s.Inner != nil:
		return s.Inner
	}
	socket, ok := s.conn.(syscall.Conn)
	if outer, isLayer := s.conn.(layered); isLayer && !ok {
		socket, _ = outer.NetConn().(syscall.Conn)
	}
	return socket
}

func (s *Stream) countControls(change int) (closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.controls += change
	return s.closed
}

// Reset implements [Socket].
func (s *Stream) Reset() error {
	err := ErrNoReset
	if unix, ok := s.conn.(*net.UnixConn); ok {
		_, _ = unix.CloseRead(), unix.CloseWrite() // they fail only if there is no peer to tell
	} else if s.Inner != nil {
		err = s.Inner.Abort()
	} else if s.tcp != nil {
		err = sys.WithDescriptor(s.tcp, func(fd uintptr) error { return sys.Reset(int(fd)) })
	}
	// A wrapper shows no descriptor, so there is none to keep valid.
	if onlyByClosing := errors.Is(err, errors.ErrUnsupported); onlyByClosing || s.Wrapped() {
		if s.closeConn(true, true); s.tcp != nil {
			return nil
		}
	}
	return err
}

// Close implements [Socket].
func (s *Stream) Close(reset bool) {
	s.mu.Lock()
	s.closed = true
	s.taken.Signal()
	mayBlock := s.Wrapped() || s.controls > 0 // package net's Close waits for those
	s.mu.Unlock()
	if reset && s.Inner != nil {
		_ = s.Inner.Abort() // the wrapper's Close ends it anyway
	}
	s.closeConn(reset, mayBlock)
	if s.Adopted != nil {
		_ = s.Adopted.Close()
	}
}

func (s *Stream) closeConn(reset, inBackground bool) {
	s.closing.Do(func() {
		if reset && s.tcp != nil {
			_ = s.tcp.SetLinger(0) // fails only if it has been reset
		} else {
			s.WithTCP(func(fd int) { _ = sys.CloseInBackground(fd) })
		}
		if !inBackground {
			_ = s.conn.Close()
			return
		}
		go func() {
			if outer, ok := s.conn.(layered); ok && reset {
				_ = outer.NetConn().Close() // first, or the layer would announce a clean end
			}
			_ = s.conn.Close()
		}()
	})
}

// Wrapped reports whether the connection is anything other than one of package net's sockets.
func (s *Stream) Wrapped() bool {
	switch s.conn.(type) {
	case *net.TCPConn, *net.UnixConn, *net.UDPConn:
		return false
	}
	return true
}

// FD implements [Socket].
func (s *Stream) FD() int {
	switch {
	case s.Adopted != nil:
		return sys.DescriptorOf(s.Adopted)
	case s.Wrapped():
		return -1
	}
	return sys.DescriptorOf(s.conn.(syscall.Conn))
}

// SetKeepAlive implements [Socket].
func (s *Stream) SetKeepAlive(secs int) error {
	conn, ok := s.conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	err := sys.WithDescriptor(conn, func(fd uintptr) error { return sys.SetKeepAlive(int(fd), secs) })
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.Join(conn.SetKeepAlive(true), conn.SetKeepAlivePeriod(time.Duration(secs)*time.Second))
	}
	return err
}

// Detach fails, as package net never gives a descriptor up.
func (s *Stream) Detach() error { return errors.ErrUnsupported }

// Uncork has nothing to do, as a Stream never corks.
func (s *Stream) Uncork() {}

// Addresses implements [Socket].
func (s *Stream) Addresses() *Addresses { return s.Resolve() }
