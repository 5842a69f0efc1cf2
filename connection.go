package netpoll

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/sched"
)

// A Connection is a [net.Conn] whose input is read in the background, and which
// can be read and written without copying.
//
// Every Connection that this package returns is also a [ReadWriter], a [Conn], an
// [io.ReaderFrom] and an [io.WriterTo], and has the other methods of [TCPConnection].
//
// Write may be called from any number of goroutines. But it sends the Writer's
// pending bytes first, so it must not run while another goroutine uses the Writer.
//
// The functions of this package that take a Connection also take a wrapper that
// embeds one, at any depth, or that keeps one in a field and returns its Writer.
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
	Fd() (fd int)
}

// A connection is all that an idle socket costs, so each field counts.
// connection_state.go says who may touch what.
type connection struct {
	mu      sync.Mutex
	state   state
	holding atomic.Uint32 // whether the kernel holds output back: see heldOutput

	in   buffer.Input
	need int64  // the handler is due once the input reaches this position
	born uint32 // when the connection opened, in wrapping milliseconds

	writeTurn turn // held throughout a Flush or Write
	out       buffer.Output

	transport transport
	reactor   *reactor
	token     token

	ctx                       context.Context
	opts                      atomic.Pointer[options]
	readTimeout, writeTimeout atomic.Int64
	closeCallbacks            *closeCallback
	cause                     *error // why it was closed
	extras                    atomic.Pointer[extras]
}

// extras holds what a connection needs only once it waits, or uses a feature
// that most do not.
type extras struct {
	readDeadline, writeDeadline atomic.Int64
	lastActive                  atomic.Int64 // kept only under WithMaxIdleTime

	// Guarded by the connection's lock.
	readable, writable sched.Cond
	wanted             int // the length that a reader is waiting for
	timer              *time.Timer
	timerAt            instant // zero unless the timer is set
	inputErr           error   // what ended the input, unless that was a clean close
	outputErr          error
	progress           *progress // nil until something is followed
	holds              int       // calls of Hold that are not yet released
	discarded          int
	waiters            []*waiter // for either turn, oldest first
	backingOff         bool      // the kernel was short of memory, and the timer is to retry the send

	readTurn turn // held throughout a Read
	unsent   bool // a Flush has failed, and left bytes; guarded by the write turn

	// The handler's, while it runs.
	frame    frameScan
	drainEnd int64 // the position from which Shutdown lets no request begin, or zero
}

type closeCallback struct {
	run  CloseCallback
	next *closeCallback
}

var _ interface {
	Connection
	Conn
	ReadWriter
} = (*connection)(nil)

// init makes c known to a reactor. The caller must go on to open it.
func (c *connection) init(r *reactor, t transport, opts *options, traits flags) {
	if s, ok := t.(*stream); ok {
		s.owner = c
		traits |= unpolled
	}
	c.reactor, c.transport, c.ctx, c.born = r, t, context.Background(), now().millis()
	c.opts.Store(opts)
	c.state.set(preparing | traits)
	if traits&dialled == 0 {
		r.accepted.Add(1)
	}
	r.add(c, &c.token)
	if opts.loop != nil && opts.loop.server.Stopping() { // Shutdown's sweep may have missed c
		c.drain()
	}
}

// open runs the handshake and OnPrepare, and then lets the connection run.
// It returns what closed the connection, if that was not the user.
func (c *connection) open(ctx context.Context) (err error) {
	defer func() {
		c.mu.Lock()
		c.state.clear(preparing)
		if c.state.set(listening); c.state.has(draining) {
			c.receive() // which drain could not do yet
		}
		if c.opts.Load().onConnect != nil {
			c.state.set(connecting)
		}
		todo := c.advance()
		if err == nil && c.cause != nil && c.cause != &errClosedLocally {
			err = *c.cause
		}
		c.mu.Unlock()
		c.start(todo)
	}()
	opts := c.opts.Load()
	if opts.handshake != nil {
		c.protect(func() { err = opts.handshake(ctx, c) })
		if err != nil {
			c.closeWith(err)
		}
		if c.state.has(closed) {
			return err
		}
	}
	c.readTimeout.Store(int64(max(opts.readTimeout, 0)))
	c.writeTimeout.Store(int64(max(opts.writeTimeout, 0)))
	_ = c.SetIdleTimeout(opts.keepAlive) // fails only if the peer is gone already
	c.touch()
	if opts.onPrepare != nil {
		c.protect(func() { c.setContext(opts.onPrepare(c.self())) })
	}
	return nil
}

func (c *connection) setContext(ctx context.Context) {
	if ctx != nil {
		c.ctx = ctx
	}
}

// self returns the value by which the user knows c.
func (c *connection) self() Connection {
	if self := c.opts.Load().self; self != nil {
		return self
	}
	return c
}

// core finds the connection inside a TCPConnection or a UnixConnection.
func (c *connection) core() *connection { return c }

// more returns the extras, making them if need be.
func (c *connection) more() *extras {
	if x := c.extras.Load(); x != nil {
		return x
	}
	x := new(extras)
	x.readable.Init(&c.mu)
	x.writable.Init(&c.mu)
	c.extras.CompareAndSwap(nil, x)
	return c.extras.Load()
}

// Reader returns the connection itself.
func (c *connection) Reader() Reader { return c }

// Writer returns the connection's zero-copy writing side.
func (c *connection) Writer() Writer { return c.gatherer() }

// IsActive is false once either side has closed the connection.
func (c *connection) IsActive() bool { return !c.state.has(closed | peerClosed) }

// LocalAddr returns the local address, also after Close.
func (c *connection) LocalAddr() net.Addr { return c.transport.addresses().local }

// RemoteAddr returns the peer's address, also after Close.
func (c *connection) RemoteAddr() net.Addr { return c.transport.addresses().remote }

// Fd returns the descriptor, or -1 if there is none or it has been closed.
func (c *connection) Fd() (fd int) { return c.transport.fd() }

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
	return c.transport.setKeepAlive(second)
}

// SetOnRequest installs or replaces the handler, and starts it if input is buffered.
func (c *connection) SetOnRequest(on OnRequest) error {
	if on != nil {
		c.reconfigure(func(o *options) {
			o.onRequest = on
			o.replacements++
			c.need = 0
		})
	}
	return nil
}

// SetOnConnect replaces the OnConnect callback. It has an effect only during OnPrepare.
func (c *connection) SetOnConnect(on OnConnect) error {
	if on != nil {
		c.reconfigure(func(o *options) { o.onConnect = on })
	}
	return nil
}

// SetOnDisconnect replaces the OnDisconnect callback. If the peer has closed
// already and none has run, this one runs now.
func (c *connection) SetOnDisconnect(on OnDisconnect) error {
	if on != nil {
		c.reconfigure(func(o *options) { o.onDisconnect = on })
	}
	return nil
}

func (c *connection) reconfigure(change func(*options)) {
	c.mu.Lock()
	opts := *c.opts.Load()
	change(&opts)
	c.opts.Store(&opts)
	c.unlock()
}

// AddCloseCallback adds a callback for teardown. One added later never runs.
func (c *connection) AddCloseCallback(callback CloseCallback) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if callback != nil && !c.state.has(tornDown) {
		c.closeCallbacks = &closeCallback{callback, c.closeCallbacks}
	}
	return nil
}
