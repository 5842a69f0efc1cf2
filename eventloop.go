package netpoll

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/server"
	"github.com/netpoll/netpoll/internal/unwrap"
)

// An EventLoop is a server.
type EventLoop interface {
	// Serve accepts connections from ln, and blocks. It returns nil when Shutdown
	// begins or ln is closed; open connections live on until Shutdown.
	// It may be called for several listeners at once.
	//
	// TCP and unix listeners, this package's or package net's, are served by the
	// pollers. Any other is used through its Accept, at a goroutine a connection,
	// and its connections may run OnPrepare at the same time as each other.
	Serve(ln net.Listener) error

	// Shutdown closes the listeners, and then each connection once its handler has
	// returned and its buffered requests are served. A connection accepted in the
	// last second has the rest of that second to send its first request.
	//
	// It returns nil when none is left. If ctx ends first it returns ctx.Err(),
	// and busy connections go on until they finish, or until [AbortAll]. A later
	// Serve returns at once, and a later Shutdown waits again.
	Shutdown(ctx context.Context) error
}

// NewEventLoop returns a server that calls onRequest, which may be nil, when a
// connection has input. It fails only if an option is invalid.
func NewEventLoop(onRequest OnRequest, ops ...Option) (EventLoop, error) {
	opts, err := newSettings(append([]Option{WithOnRequest(onRequest)}, ops...))
	if err != nil {
		return nil, err
	}
	if opts.handshake != nil && !opts.hasCertificate {
		return nil, errors.New("netpoll: WithTLS needs a config with Certificates, GetCertificate or GetConfigForClient")
	}
	l := &eventLoop{opts: opts, aborted: make(chan struct{})}
	l.server.Init()
	if opts.maxConnections > 0 {
		l.seats = make(chan struct{}, opts.maxConnections)
	}
	opts.loop = l
	return l, nil
}

// ShuttingDown returns a channel that is closed when Shutdown begins on the
// server that accepted c, or that c has joined. A handler that lasts as long as its
// connection can use it to finish up. For any other connection the channel is nil.
func ShuttingDown(c Connection) <-chan struct{} {
	if core := coreOf(c); core != nil && core.settings.loop != nil {
		return core.settings.loop.server.ShuttingDown()
	}
	return nil
}

// AbortAll stops a server now, as http.Server's Close does. It closes the listeners,
// and calls [Abort] on every connection that is left. That includes those that joined
// by [Adopt], the other side of each [Relay], and those that are closed but still delivering.
//
// It does not wait for callbacks. A Shutdown, in progress or later, waits for nothing
// else. AbortAll fails only if loop is not from [NewEventLoop].
func AbortAll(loop EventLoop) error {
	l, err := loopOf("AbortAll", loop)
	if err != nil {
		return err
	}
	// The connections come first, or a handler that heeds ShuttingDown might end one cleanly.
	l.abortOnce.Do(func() { close(l.aborted) })
	eachConnection(func(c *connection) {
		if c.settings.loop == l || c.relayedTo(l) {
			_ = c.abortLocally() // it ends, even if not with a reset
		}
	})
	l.server.BeginShutdown()
	return nil
}

var loopFinder unwrap.Finder[eventLoop, EventLoop]

// loopOf returns the server behind loop, which may be a wrapper that embeds it.
func loopOf(caller string, loop EventLoop) (*eventLoop, error) {
	if l, _ := loopFinder.Find(loop); l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("netpoll: %s needs a loop from NewEventLoop, not %T", caller, loop)
}

type eventLoop struct {
	server    server.Server
	opts      *settings
	seats     chan struct{} // an element for each open connection, under WithMaxConnections
	outOfTime atomic.Bool   // a Shutdown's ctx has ended
	aborted   chan struct{} // closed by AbortAll
	abortOnce sync.Once

	counters     loopCounters
	handshakeLog logging.Limiter
}

func (l *eventLoop) Serve(ln net.Listener) error {
	source, err := listenerFor(ln)
	if err != nil {
		return err
	}
	r, err := pollers.pick()
	if err != nil {
		return errors.Join(err, source.Close())
	}
	r.hold()
	defer r.release()
	return l.server.Serve(source, func() error { return l.acceptAll(source) })
}

func (l *eventLoop) acceptAll(ln *listener) error {
	if ln.foreign {
		defer l.countAccepting(ln)()
	}
	var pause backoff
	for l.awaitRoom(ln) {
		c, err := ln.source.accept(l.opts)
		switch {
		case c != nil:
			pause.delay = 0
			switch {
			case !l.takeSeatWhileOpen(ln): // Serve must return, and the connection still waits its turn
				go func() { l.takeSeat(l.server.ShuttingDown(), nil); openAccepted(c) }()
			case l.opts.handshake != nil || ln.foreign: // opening may wait for the peer
				go openAccepted(c)
			default:
				openAccepted(c)
			}
		case errors.Is(err, net.ErrClosed) || ln.isClosed():
			return nil
		case err != nil && !isTransient(err):
			return err
		default:
			pause.wait(err, ln.closed)
		}
	}
	return nil
}

// countAccepting makes Shutdown wait, until done is called, for a connection that a
// wrapper's Accept may be about to return. Closing a wrapper need not end its
// Accept, so that wait is bounded.
func (l *eventLoop) countAccepting(ln *listener) (done func()) {
	returned := make(chan struct{})
	l.server.Enter()
	go func() {
		defer l.server.Leave()
		select {
		case <-returned:
			return
		case <-ln.closed:
		}
		limit := time.NewTimer(maxCloseWait)
		defer limit.Stop()
		select {
		case <-returned:
		case <-limit.C:
		case <-l.aborted:
		}
	}()
	return func() { close(returned) }
}

func openAccepted(c *connection) {
	if err := c.open(context.Background()); err != nil {
		logging.Logger().Debug("netpoll: connection failed to open", "remote", c.knownAddresses().Remote, "error", err)
	}
}

// awaitRoom is takeSeatWhileOpen without keeping the seat, which an idle listener
// must not keep from a busy one, or from Adopt.
func (l *eventLoop) awaitRoom(ln *listener) bool {
	if len(l.seats) == cap(l.seats) {
		if !l.takeSeatWhileOpen(ln) {
			return false
		}
		l.freeSeat()
	}
	return true
}

// tryTakeSeat takes a seat if that needs no waiting.
func (l *eventLoop) tryTakeSeat() bool {
	select {
	case l.seats <- struct{}{}:
		return true
	default:
		return l.seats == nil
	}
}

// takeSeatWhileOpen waits until there is room for a connection, or ln is closed.
// With no accept in progress, only asking shows that package net's listener is.
func (l *eventLoop) takeSeatWhileOpen(ln *listener) bool {
	if l.tryTakeSeat() { // as a rule there is room, and no need for a timer
		return true
	}
	if ln.foreign { // there is no way to ask
		return l.takeSeat(ln.closed, nil)
	}
	ask := time.NewTicker(100 * time.Millisecond)
	defer ask.Stop()
	for !l.takeSeat(ln.closed, ask.C) {
		if ln.isClosed() {
			return false
		}
	}
	return true
}

// takeSeat waits until there is room for a connection, or either channel is ready.
func (l *eventLoop) takeSeat(cancel <-chan struct{}, timeout <-chan time.Time) bool {
	select {
	case l.seats <- struct{}{}:
		return true
	case <-cancel:
	case <-timeout:
	}
	return false
}

func (l *eventLoop) freeSeat() {
	select {
	case <-l.seats:
	default:
	}
}

func (l *eventLoop) Shutdown(ctx context.Context) error {
	l.server.BeginShutdown()
	if l.each((*connection).drain); l.server.AwaitIdle(ctx) == nil {
		return nil
	}
	l.outOfTime.Store(true) // which ends the grace of silent connections
	l.each((*connection).drain)
	return l.server.AwaitIdle(ctx)
}

// each is eachConnection for those of l.
func (l *eventLoop) each(visit func(*connection)) {
	eachConnection(func(c *connection) {
		if c.settings.loop == l {
			visit(c)
		}
	})
}

// catchUp does to a new connection what AbortAll or Shutdown has done to the rest.
func (l *eventLoop) catchUp(c *connection) {
	if isClosed(l.aborted) {
		_ = c.abortLocally() // it ends, even if not with a reset
	} else if l.server.Stopping() {
		c.drain()
	}
}

var brokenListenerErrors = []syscall.Errno{
	syscall.EBADF, syscall.EINVAL, syscall.ENOTSOCK,
	10009, 10022, 10038, // the same three in Winsock
	10045, 10093, // WSAEOPNOTSUPP and WSANOTINITIALISED
}

// isTransient reports whether a listener is still sound after err: it is short
// of descriptors or memory, or has passed on a new connection's own error.
func isTransient(err error) bool {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return !slices.Contains(brokenListenerErrors, errno)
	}
	var temporary interface{ Temporary() bool }
	return errors.As(err, &temporary) && temporary.Temporary()
}

// A backoff spaces out the retries, and the log lines, of a failing accept.
type backoff struct {
	delay time.Duration
	log   logging.Limiter
}

func (b *backoff) wait(err error, cancel <-chan struct{}) {
	if err != nil {
		b.log.Warn(1, 10*time.Second, "netpoll: accept failed, and will be retried", "error", err)
	}
	b.delay = min(max(2*b.delay, 5*time.Millisecond), 500*time.Millisecond)
	waitFor(cancel, b.delay)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// waitFor waits until signal is closed, or for limit.
func waitFor(signal <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-signal:
	case <-timer.C:
	}
}
