package netpoll

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/cork"
	"github.com/netpoll/netpoll/internal/transport"
	"github.com/netpoll/netpoll/internal/unwrap"
)

// A Connection is a [net.Conn] whose input is read in the background, and which
// can be read and written without copying.
//
// Every Connection that this package returns is also a [ReadWriter], a [Conn], an
// [io.ReaderFrom], an [io.WriterTo] and a [syscall.Conn]. It has the other methods of [TCPConnection],
// except IsHealthyForReuse, which only a dialled TCP connection has.
//
// Write may be called from any number of goroutines. But it sends the Writer's
// pending bytes first, so it must not run while another goroutine uses the Writer.
// [Send] may.
//
// The functions of this package that take a Connection also take a wrapper that
// embeds one, at any depth, or that keeps one in a field and returns its Writer.
// A wrapper that adds nothing to Read, Write or Close may say so with a method
// BareConnection() Connection. [Adopt] and io.Copy then go straight to its result.
type Connection interface {
	net.Conn

	// Reader returns the connection's zero-copy reading side.
	Reader() Reader

	// Writer returns the connection's zero-copy writing side.
	Writer() Writer

	// IsActive is false once either side has closed the connection, even if
	// input is still unread. It makes no system call.
	IsActive() bool

	// SetReadTimeout bounds the wait of each later read, and clears the read
	// deadline. Zero means none, and a negative value keeps the old one. A
	// timeout leaves the connection usable.
	SetReadTimeout(timeout time.Duration) error

	// SetWriteTimeout does the same for Flush and Write.
	SetWriteTimeout(timeout time.Duration) error

	// SetIdleTimeout sets TCP keep-alive's idle time and interval, in whole
	// seconds. It never closes a connection whose peer is alive.
	SetIdleTimeout(timeout time.Duration) error

	// SetOnRequest installs or replaces the handler, and starts it if input is buffered.
	SetOnRequest(on OnRequest) error

	// AddCloseCallback adds a callback for teardown. One added later never runs.
	AddCloseCallback(callback CloseCallback) error
}

// A Conn is a [net.Conn] that shows its descriptor.
type Conn interface {
	net.Conn

	// Fd returns the descriptor, which stays the connection's, or -1 if there is none.
	// Outside a callback a Close may free the number at any time, so prefer [syscall.Conn].
	Fd() (fd int)
}

// A connection is all that an idle socket costs, so each field counts. What only
// some connections need, or need only at times, is behind a pointer.
// connection_state.go says who may touch what.
type connection struct {
	mu     sync.Mutex
	state  state
	reason closeReason
	traits traits
	writer writerFlags

	in        buffer.Input
	out       buffer.Output
	readLock  callLock // held throughout a Read or WriteTo
	writeLock callLock // held throughout a Flush or Write
	cork      cork.State

	born       uint32       // when the connection opened, in wrapping milliseconds
	lastActive atomic.Int64 // under WithMaxIdleTime, a clock.Instant; zero stands for just now. See also startTiming.
	alarm      clock.Alarm

	socket   transport.Socket
	upper    atomic.Pointer[transport.Upper] // nil while the socket itself carries the bytes
	reactor  *reactor
	token    token
	settings *settings

	user     atomic.Pointer[userState]
	outbox   *outbox
	requests *requests
	waits    *waits
	rare     *rareState
}

var _ interface {
	Connection
	Conn
	ReadWriter
	syscall.Conn
} = (*connection)(nil)

// traits are what kind of connection it is. They never change.
type traits uint8

const (
	dialled  traits = 1 << iota // or adopted, unless into an EventLoop; not accepted
	asTCP                       // the user knows it as a TCPConnection
	asUnix                      // the user knows it as a UnixConnection
	corks                       // the kernel can gather pipelined replies into one packet
	splices                     // the kernel can move bytes to and from the descriptor itself
	packets                     // a read takes one whole message, and drops what does not fit
	unpolled                    // the socket is a Stream, which learns of the peer's end only by reading
	wrapped                     // that Stream is over another package's net.Conn
)

func (t traits) has(anyOf traits) bool { return t&anyOf != 0 }

// traitsOf returns the traits that follow from a socket's network.
func traitsOf(addr net.Addr) traits {
	if addr, ok := addr.(*net.UnixAddr); ok && addr != nil && (addr.Net == "unixgram" || addr.Net == "unixpacket") {
		return packets
	}
	return 0
}

// init makes c, which has its socket, known to a reactor. The caller must go on to open it.
func (c *connection) init(r *reactor, s *settings) {
	c.reactor, c.settings = r, s
	r.chooseClock(c)
	c.born = c.clock().Now().Millis()
	c.beginPreparing()
	if c.beginCounting(); !c.traits.has(dialled) {
		c.counters().events[acceptedEvent].Add(1)
	}
	r.add(c, &c.token)
	if s.loop != nil {
		s.loop.catchUp(c)
	}
}

// useStream makes conn the socket. The caller has set the traits of its network.
func (c *connection) useStream(conn net.Conn) *transport.Stream {
	stream := transport.NewStream(conn, c.owner(), c.traits.has(packets))
	if c.socket, c.traits = stream, c.traits|unpolled; stream.Wrapped() {
		c.traits |= wrapped
		if inner := transport.Beneath(conn, &coreFinder); inner != nil {
			stream.Inner = innerConn{inner}
		}
	}
	return stream
}

// An innerConn is a connection as a [transport.Inner].
type innerConn struct{ *connection }

func (i innerConn) Abort() error { return i.abortLocally() }

// open runs the handshake and OnPrepare, and then lets the connection run.
// It returns what closed the connection, unless that was the user or the end of the peer's input.
func (c *connection) open(ctx context.Context) (err error) {
	defer func() {
		c.mu.Lock()
		c.endPreparing()
		todo := c.advance()
		if err == nil && c.reason != byUser && c.reason != byInputEnd {
			err = c.cause()
		}
		c.mu.Unlock()
		c.dispatch(todo, nil)
	}()
	s := c.settings
	if s.handshake != nil {
		if err := s.handshake(ctx, c); err != nil {
			return err
		}
	}
	_ = c.SetIdleTimeout(s.keepAlive) // fails only if the peer is gone already
	if s.onPrepare != nil {
		c.protect(func() { c.setContext(s.onPrepare(c.self())) })
	}
	return nil
}

// layer returns what carries the bytes.
func (c *connection) layer() transport.Layer {
	if upper := c.upper.Load(); upper != nil {
		return *upper
	}
	return c.socket
}

// self returns the value by which the user knows c.
func (c *connection) self() Connection {
	switch {
	case c.traits.has(asTCP):
		return (*TCPConnection)(unsafe.Pointer(c))
	case c.traits.has(asUnix):
		return (*UnixConnection)(unsafe.Pointer(c))
	}
	return c
}

// core finds the connection inside the types that embed one.
func (c *connection) core() *connection { return c }

var coreFinder unwrap.Finder[connection, Connection]

// coreOf returns the connection behind c, or nil if c is not this package's.
func coreOf(c Connection) *connection {
	if core, ok := ourOwn(c); ok {
		return core
	}
	core, delegates := coreFinder.Find(c)
	if core == nil && delegates {
		// A named field may be any other connection, such as the carrier of a
		// multiplexed stream. It stands for c only if c hands out its Writer.
		if w, ok := c.Writer().(interface{ core() *connection }); ok {
			return w.core()
		}
	}
	return core
}

// ourOwn is coreOf for a value that must not be a wrapper, as that may add
// something to Read or Write.
func ourOwn(value any) (*connection, bool) {
	switch c := value.(type) {
	case *connection:
		return c, true
	case *TCPConnection:
		return c.core(), true
	case *UnixConnection:
		return c.core(), true
	case interface{ BareConnection() Connection }:
		return ourOwn(c.BareConnection())
	}
	return nil, false
}

// Reader returns the connection itself.
func (c *connection) Reader() Reader { return c }

// Writer returns the connection's zero-copy writing side.
func (c *connection) Writer() Writer { return c.gatherer() }

// IsActive is false once either side has closed the connection.
func (c *connection) IsActive() bool { return !c.state.has(closed | peerClosed) }

// LocalAddr returns the local address, also after Close.
func (c *connection) LocalAddr() net.Addr { return c.socket.Addresses().Local }

// RemoteAddr returns the peer's address, also after Close.
func (c *connection) RemoteAddr() net.Addr { return c.socket.Addresses().Remote }

// knownAddresses is for the library's own errors and logs, which must not wait
// for a peer. It leaves out those of a wrapper that has yet to give any input.
func (c *connection) knownAddresses() *transport.Addresses {
	if c.traits.has(wrapped) && c.in.WritePos() == 0 && !c.state.has(heard) {
		return new(transport.Addresses)
	}
	return c.socket.Addresses()
}

// Fd returns the descriptor, or -1 if there is none or it has been closed.
func (c *connection) Fd() (fd int) { return c.socket.FD() }

// SyscallConn gives access to the socket, also under TLS or inside an adopted wrapper,
// for setting and reading its options. It gives [ErrUnsupported] if there is no socket.
//
// The descriptor stays open while Control's function runs, whoever calls Close meanwhile.
// Control works until the close callbacks have returned, and then gives [ErrConnClosed].
// Read and Write would go round the connection's buffers, so they give ErrUnsupported.
func (c *connection) SyscallConn() (syscall.RawConn, error) {
	if err := c.socket.Control(func(uintptr) {}); errors.Is(err, errors.ErrUnsupported) {
		return nil, Exception(ErrUnsupported, "SyscallConn on a connection with no socket in reach")
	}
	return (*rawConn)(c), nil
}

// A rawConn is a connection as a [syscall.RawConn]. Package net's own is never handed
// out in its place, since package os recognises that one, and splices straight from it.
type rawConn connection

func (r *rawConn) Control(f func(fd uintptr)) error {
	if r.state.phase() >= phaseLingering || r.socket.Control(f) != nil {
		return closedBy(ErrConnClosed, "when control", errClosedLocally)
	}
	return nil
}

// Read must not call its function. Package net's ReadFrom passes one that uses
// sendfile, and copies in the ordinary way only if that has not run.
func (*rawConn) Read(func(fd uintptr) bool) error  { return Exception(ErrUnsupported, "a raw read") }
func (*rawConn) Write(func(fd uintptr) bool) error { return Exception(ErrUnsupported, "a raw write") }

// SetIdleTimeout is SetKeepAlive for a duration.
func (c *connection) SetIdleTimeout(timeout time.Duration) error {
	return c.SetKeepAlive(int(min(timeout/time.Second, 1<<30)))
}

// SetKeepAlive sets TCP keep-alive's idle time and interval. It does nothing
// for less than a second, or on other networks.
func (c *connection) SetKeepAlive(second int) error {
	if second < 1 {
		return nil
	}
	return c.socket.SetKeepAlive(second)
}

// A rareState leads to what few connections ever need. Each pointer is set once, under the connection's lock.
type rareState struct {
	ending   *ending
	relayEnd *relayEnd
}

func (c *connection) ownRareState() *rareState {
	if c.rare == nil {
		c.rare = new(rareState)
	}
	return c.rare
}

// A userState is made when the user first gives a connection something of its own.
type userState struct {
	ctx        context.Context           // written only by OnPrepare's and OnConnect's results
	callbacks  atomic.Pointer[callbacks] // nil while they are those of the settings
	timeLimits atomic.Pointer[timeLimits]

	// The connection's lock guards the rest.
	closeCallbacks closeCallback // until teardown; the list's head, so that a lone one needs no node
	member         *member       // of the first of its groups
	readIdle       *readIdle
}

type closeCallback struct {
	run  CloseCallback
	next *closeCallback
}

func (head *closeCallback) push(run CloseCallback) {
	if head.run != nil {
		older := *head
		head.next = &older
	}
	head.run = run
}

func (head *closeCallback) pop() (run CloseCallback) {
	if run, head.run = head.run, nil; head.next != nil {
		*head = *head.next
	}
	return run
}

func (c *connection) ownUserState() *userState {
	if c.user.Load() == nil {
		c.user.CompareAndSwap(nil, &userState{ctx: context.Background()})
	}
	return c.user.Load()
}

func (c *connection) context() context.Context {
	if u := c.user.Load(); u != nil {
		return u.ctx
	}
	return context.Background()
}

func (c *connection) setContext(ctx context.Context) {
	if ctx != nil && (c.user.Load() != nil || ctx != context.Background()) {
		c.ownUserState().ctx = ctx
	}
}

func (c *connection) callbacks() *callbacks {
	if u := c.user.Load(); u != nil {
		if own := u.callbacks.Load(); own != nil {
			return own
		}
	}
	return &c.settings.callbacks
}

// SetOnRequest installs or replaces the handler, and starts it if input is buffered.
func (c *connection) SetOnRequest(on OnRequest) error {
	if on != nil {
		c.changeCallbacks(func(own *callbacks) {
			own.onRequest = on
			own.replacements++
			c.setNeed(0)
		})
	}
	return nil
}

// RemoveOnRequest takes away c's handler, for a program that goes on to read c
// from a goroutine of its own. A call that has begun runs to its end.
func RemoveOnRequest(c Connection) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "RemoveOnRequest on this connection")
	}
	core.changeCallbacks(func(own *callbacks) {
		own.onRequest = nil
		own.replacements++
		core.setNeed(0)
	})
	return nil
}

// SetOnConnect replaces the OnConnect callback. It has an effect only during OnPrepare.
func (c *connection) SetOnConnect(on OnConnect) error {
	if on != nil {
		c.changeCallbacks(func(own *callbacks) { own.ownRare().onConnect = on })
	}
	return nil
}

// SetOnDisconnect replaces the OnDisconnect callback. If the peer has closed
// already and none has run, this one runs now.
func (c *connection) SetOnDisconnect(on OnDisconnect) error {
	if on != nil {
		c.changeCallbacks(func(own *callbacks) { own.onDisconnect = on })
	}
	return nil
}

// changeCallbacks works on a copy, as a running handler reads them without the lock.
func (c *connection) changeCallbacks(change func(*callbacks)) {
	c.mu.Lock()
	own := *c.callbacks()
	change(&own)
	c.ownUserState().callbacks.Store(&own)
	c.unlock()
}

// AddCloseCallback adds a callback for teardown. One added later never runs.
func (c *connection) AddCloseCallback(callback CloseCallback) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if callback != nil && c.state.phase() < phaseTearingDown {
		u := c.ownUserState()
		u.closeCallbacks.push(callback)
	}
	return nil
}
