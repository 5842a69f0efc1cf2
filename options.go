package netpoll

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// OnPrepare runs first on a new connection, after any TLS handshake and before any
// input is served. On a server it can hold up accepting, so it should be quick. It may
// set timeouts, add callbacks or close the connection. It returns the connection's
// context; nil means context.Background.
type OnPrepare func(connection Connection) context.Context

// OnConnect runs once after OnPrepare, on a worker, without waiting for data. It
// may read, write, close and block; OnRequest waits for it. Its result replaces
// the connection's context.
type OnConnect func(ctx context.Context, connection Connection) context.Context

// OnRequest runs on a worker whenever input is buffered, one call at a time for
// each connection, until the input is consumed or the connection is closed. It
// may block for ever. After a call that consumes nothing it waits for more
// bytes. Its error is ignored: to end the connection, close it.
type OnRequest func(ctx context.Context, connection Connection) error

// OnDisconnect runs at most once, when the peer closes or resets the connection:
// after OnConnect, and possibly during OnRequest. Writes to a peer that has only
// half-closed still succeed, and teardown waits for OnDisconnect to return.
type OnDisconnect func(ctx context.Context, connection Connection)

// A CloseCallback runs once at teardown, after every other callback has returned
// and before the descriptor closes. The last one added runs first. Its error is ignored.
type CloseCallback func(connection Connection) error

const (
	defaultReadLimit        = 1 << 20
	defaultWriteLimit       = 64 << 20
	defaultMaxMessage       = 64 << 20
	defaultWaitLimit        = 1 << 30
	defaultHandshakeTimeout = 10 * time.Second
)

// An Option configures the connections of [NewEventLoop], [Dial] or [Adopt]. Where
// one is given twice, the last wins.
type Option struct{ apply func(*settings) }

// callbacks are the options that a connection can change for itself.
type callbacks struct {
	onRequest    OnRequest
	onDisconnect OnDisconnect
	replacements int // how often onRequest or the framer has been replaced
	*rareCallbacks
}

// rareCallbacks are those that few connections change. The rest share them, which keeps their copies small.
type rareCallbacks struct {
	onConnect OnConnect
	framer    Framer
}

// ownRare returns the rare callbacks for writing.
func (c *callbacks) ownRare() *rareCallbacks {
	own := *c.rareCallbacks
	c.rareCallbacks = &own
	return &own
}

// onlyOnConnect reports whether the connection closes by itself at the end of its
// input, although no handler will consume that.
func (c *callbacks) onlyOnConnect() bool { return c.onConnect != nil && c.onRequest == nil }

// settings are what the options of an EventLoop, a dial or an adoption come to.
// They never change, and a loop's connections share them.
type settings struct {
	loop      *eventLoop // nil unless the connection is a server's
	adoption  *adoption  // nil, except while Adopt reads its options
	callbacks callbacks  // those that a connection starts with
	onPrepare OnPrepare

	// handshake is a function so that programs without TLS do not link it.
	handshake        func(context.Context, *connection) error
	handshakeTimeout time.Duration
	hasCertificate   bool
	serverName       string

	timeouts               [2]time.Duration // by direction
	keepAlive, maxIdleTime time.Duration

	readLimit      int // reading pauses here, unless more is awaited
	maxMessage     int // the most that a search, a frame or a stalled handler may await
	waitLimit      int // the most that a call with a length may await; reading stops there
	writeLimit     int // the most output that may be queued
	maxConnections int
}

var defaultSettings = settings{
	callbacks:        callbacks{rareCallbacks: new(rareCallbacks)},
	handshakeTimeout: defaultHandshakeTimeout,
	readLimit:        defaultReadLimit,
	writeLimit:       defaultWriteLimit,
	maxMessage:       defaultMaxMessage,
	waitLimit:        defaultWaitLimit,
}

func newSettings(list []Option) (*settings, error) {
	s := defaultSettings.with(list)
	if s.adoption != nil {
		return nil, errors.New("netpoll: WithInput and WithEventLoop are options of Adopt alone")
	}
	return s, s.validate()
}

// with returns a copy of s that has the options applied.
func (s *settings) with(list []Option) *settings {
	changed := *s
	for _, option := range list {
		if option.apply != nil {
			option.apply(&changed)
		}
	}
	return &changed
}

func (s *settings) validate() error {
	return errors.Join(validateFramer(s.callbacks.framer),
		positive("WithReadBufferLimit", int64(s.readLimit)),
		positive("WithWriteBufferLimit", int64(s.writeLimit)),
		positive("WithMaxMessageSize", int64(s.maxMessage)),
		positive("WithHandshakeTimeout", int64(s.handshakeTimeout)))
}

func positive(option string, value int64) error {
	if value > 0 {
		return nil
	}
	return fmt.Errorf("netpoll: %s needs a positive value, not %d", option, value)
}

// WithOnPrepare sets the [OnPrepare] callback.
func WithOnPrepare(onPrepare OnPrepare) Option {
	return Option{func(s *settings) { s.onPrepare = onPrepare }}
}

// WithOnConnect sets the [OnConnect] callback.
func WithOnConnect(onConnect OnConnect) Option {
	return Option{func(s *settings) { s.callbacks.ownRare().onConnect = onConnect }}
}

// WithOnRequest sets the [OnRequest] handler, for [Dial] and [Adopt]. It replaces the
// one that [NewEventLoop] is given.
func WithOnRequest(onRequest OnRequest) Option {
	return Option{func(s *settings) { s.callbacks.onRequest = onRequest }}
}

// WithOnDisconnect sets the [OnDisconnect] callback.
func WithOnDisconnect(onDisconnect OnDisconnect) Option {
	return Option{func(s *settings) { s.callbacks.onDisconnect = onDisconnect }}
}

// WithReadTimeout calls SetReadTimeout on each connection.
func WithReadTimeout(timeout time.Duration) Option {
	return Option{func(s *settings) { s.timeouts[reading] = max(timeout, 0) }}
}

// WithWriteTimeout calls SetWriteTimeout on each connection.
func WithWriteTimeout(timeout time.Duration) Option {
	return Option{func(s *settings) { s.timeouts[writing] = max(timeout, 0) }}
}

// WithIdleTimeout calls SetIdleTimeout on each connection, which only tunes TCP
// keep-alive. To close quiet connections, use [WithMaxIdleTime].
func WithIdleTimeout(timeout time.Duration) Option {
	return Option{func(s *settings) { s.keepAlive = timeout }}
}

// WithMaxIdleTime closes a connection that has been silent both ways for d, with
// no handler running. Its [CloseCause] is [ErrMaxIdleTime]. Zero means never.
func WithMaxIdleTime(d time.Duration) Option {
	return Option{func(s *settings) { s.maxIdleTime = d }}
}

// WithMaxConnections makes a server stop accepting while n connections are open;
// further clients wait in the listener's backlog. Zero means no limit.
func WithMaxConnections(n int) Option {
	return Option{func(s *settings) { s.maxConnections = n }}
}

// WithReadBufferLimit pauses reading once n unread bytes are buffered and nobody
// is waiting for more, so that TCP slows the sender. The last read may overshoot
// by 64 KiB at most. The default is 1 MiB.
func WithReadBufferLimit(n int) Option {
	return Option{func(s *settings) { s.readLimit = n }}
}

// WithWriteBufferLimit bounds the output that may wait in a connection's queue. Past
// n, [Send] fails, and a [Group] or a mux.ShardQueue resets the connection, with
// [ErrWriteBufferFull]. The default is 64 MiB.
func WithWriteBufferLimit(n int) Option {
	n = min(n, math.MaxInt/2) // so that a limit plus a size cannot overflow
	return Option{func(s *settings) { s.writeLimit = n }}
}

// WithMaxMessageSize bounds the unread input that a connection will buffer for
// one message. Past n, a Reader call fails, and a frame or a handler that
// consumes nothing closes the connection, with [ErrMessageTooLarge]. The default
// is 1 GiB for calls that are given a length, and 64 MiB for the rest. On 32-bit
// systems n is at most 1 GiB.
func WithMaxMessageSize(n int) Option {
	n = min(n, math.MaxInt/2+1) // so that a position plus a size cannot overflow
	return Option{func(s *settings) { s.maxMessage, s.waitLimit = n, n }}
}
