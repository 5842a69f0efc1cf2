package netpoll

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/transport"
)

// WithTLS secures connections with crypto/tls. The handshake comes before
// OnPrepare, and a connection that fails it is closed with no callback. After
// it, everything works on plain text, and an idle connection holds no goroutine.
//
// A server's config needs a certificate. For [Dial] it may be nil, and an empty
// ServerName is taken from the address. For [Adopt] it decides the role, as for
// [StartTLS]. Renegotiation is refused, whatever the config allows: a server that
// asks for it ends the connection with an error.
//
// [Stats] counts failed handshakes. An EventLoop also logs their causes as warnings,
// ten a minute at most, except for peers that leave without having sent anything.
func WithTLS(config *tls.Config) Option {
	if config == nil {
		config = new(tls.Config)
	}
	handshake := func(ctx context.Context, c *connection) error {
		if !c.traits.has(asTCP | asUnix) { // not from Dial
			return StartTLS(ctx, c, config)
		}
		named := config
		if config.ServerName == "" {
			named = config.Clone()
			named.ServerName = c.settings.serverName
		}
		return c.startTLS(ctx, named, tlsClient)
	}
	return Option{func(s *settings) { s.handshake, s.hasCertificate = handshake, hasCertificate(config) }}
}

// StartTLS secures a connection that began in the clear, and returns after the
// handshake. From then on c is as if it had been opened [WithTLS].
//
// The config decides the role, whichever side dialled. A server's has a certificate,
// and a client's has ServerName or InsecureSkipVerify. If it has both, c is the server
// if it was accepted or has joined an EventLoop, and otherwise the client. For such a
// c to be a client with a certificate, use GetClientCertificate.
//
// Earlier output, pending bytes included, goes first and in the clear. Unread input is
// the start of the handshake, so plain text that a peer slips in behind its command
// fails it. Slices on loan stay intact. On other goroutines Read and Write wait and
// Send queues, and all then work on the secured stream.
//
// StartTLS uses c's Reader and Writer, so no other goroutine may use those meanwhile.
// A server that has a handler therefore calls it from the handler or from OnConnect. A
// client may call it beside its handler, which never sees a byte of the handshake.
//
// ctx, [WithHandshakeTimeout] and c's deadlines bound the call, and Shutdown gives the
// handshake a second from its start. A failure closes c, with the error as its
// [CloseCause]. If c has TLS already, the call fails and changes nothing.
func StartTLS(ctx context.Context, c Connection, config *tls.Config) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "StartTLS on this connection")
	}
	if core.upper.Load() != nil {
		return errSecuredAlready
	}
	role, err := core.roleFor(config)
	if err != nil {
		return core.failHandshake(err)
	}
	return core.startTLS(ctx, config, role)
}

type tlsRole uint8

const (
	tlsServer tlsRole = iota
	tlsClient
)

func hasCertificate(config *tls.Config) bool {
	return len(config.Certificates) > 0 || config.GetCertificate != nil || config.GetConfigForClient != nil
}

// roleFor goes against the side that dialled only if config leaves no choice.
func (c *connection) roleFor(config *tls.Config) (tlsRole, error) {
	switch {
	case config == nil:
	case config.ServerName != "" || config.InsecureSkipVerify:
		if hasCertificate(config) && !c.traits.has(dialled) {
			return tlsServer, nil
		}
		return tlsClient, nil
	case config.RootCAs != nil && c.traits.has(asTCP|asUnix): // its certificate, if any, is more likely a client's
		return 0, errors.New("a config with RootCAs needs a ServerName on a dialled connection")
	case hasCertificate(config):
		return tlsServer, nil
	}
	return 0, errors.New("the config needs a certificate for a server, or a ServerName for a client")
}

// WithHandshakeTimeout bounds the handshake of [WithTLS] or [StartTLS]. The default is 10 seconds.
func WithHandshakeTimeout(d time.Duration) Option {
	return Option{func(s *settings) { s.handshakeTimeout = d }}
}

// ConnectionState returns the details of c's TLS session, if it has one from [WithTLS] or [StartTLS].
func ConnectionState(c Connection) (state tls.ConnectionState, ok bool) {
	if core := coreOf(c); core != nil {
		if t, ok := core.layer().(*transport.TLS); ok {
			return t.ConnectionState(), true
		}
	}
	return state, false
}

var errSecuredAlready = errors.New("netpoll: StartTLS on a connection that has TLS already")

// startTLS is StartTLS, and the handshake of WithTLS.
//
// It holds writeLock throughout, and reads the socket itself. So other calls cannot
// see a byte of the handshake or add one to it: they wait, and then work on plain text.
func (c *connection) startTLS(ctx context.Context, config *tls.Config, role tlsRole) error {
	ctx, cancel := context.WithTimeout(ctx, c.settings.handshakeTimeout)
	defer cancel()
	keepOpen := context.AfterFunc(ctx, func() { _ = c.failHandshake(ctx.Err()) })
	defer keepOpen()

	expiry, err := c.lockWrites()
	if err != nil {
		return c.failHandshake(err)
	}
	if c.upper.Load() != nil { // by a call that had the lock first
		c.unlockCall(&c.writeLock)
		return errSecuredAlready
	}
	// A Read that is already waiting keeps the lock, and finds no input until the end.
	soleReader := c.readLock.tryTake()
	if soleReader {
		defer c.unlockCall(&c.readLock)
	}
	early, err := c.divertInput(role, soleReader)
	if err != nil {
		defer c.unlockCall(&c.writeLock) // after the failure has closed c, or a waiting write would go in the clear
		return c.failHandshake(err)
	}

	var secured *transport.TLS
	defer func() { c.finishHandshake(secured) }()
	c.protect(func() { secured, err = c.handshake(ctx, config, role, early, expiry) })
	if !keepOpen() || (err != nil && ctx.Err() != nil) {
		err = ctx.Err()
	}
	if err != nil || c.state.has(closed) {
		return c.failHandshake(err)
	}
	return nil
}

// divertInput keeps further input out of the buffer, and returns what is in it.
func (c *connection) divertInput(role tlsRole, soleReader bool) (early []byte, err error) {
	c.mu.Lock()
	defer c.unlock()
	n := c.Len()
	switch {
	case c.state.has(closed):
		return nil, c.cause()
	case c.state.has(relaying):
		return nil, errRelayed
	case !soleReader && (n > 0 || c.state.has(bypassed) || c.traits.has(packets)):
		return nil, Exception(ErrConcurrentAccess, "by a read")
	case n > 0 && role == tlsClient && c.state.has(serving):
		// This is bound to fail, so leave the bytes alone: the handler may be on another goroutine.
		return nil, errors.New("the server sent data before the client's hello")
	case n > 0:
		early = c.in.Clone(n)
		c.in.Shrink()
	}
	c.forgetRequests(n > 0)
	c.beginBypass()
	return early, nil
}

// handshake sends the earlier output, and then runs the handshake over the socket.
func (c *connection) handshake(ctx context.Context, config *tls.Config, role tlsRole, early []byte, expiry clock.Instant) (*transport.TLS, error) {
	if _, err := c.writeLocked(nil, expiry); err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.beginHandshake()
	c.unlock()
	var inner transport.Layer = c.socket
	if c.traits.has(packets) && !c.traits.has(unpolled) {
		inner = &transport.PacketStream{Socket: c.socket}
	}
	return transport.Handshake(ctx, handshakeConn{c}, inner, early, config, role == tlsClient)
}

// finishHandshake slips t in between c's buffers and its socket, and releases writeLock. Positions in the input
// go on counting from where they were. After a failure t is nil, and c is closed.
func (c *connection) finishHandshake(t *transport.TLS) {
	c.mu.Lock()
	defer c.unlock()
	if t != nil {
		t.Start(c.owner())
		upper := transport.Upper(t)
		c.upper.Store(&upper)
	} else {
		c.dropQueue() // some of it may have been meant for the secured stream
	}
	c.passOnLock(&c.writeLock) // in the same step, as a handler may begin at once, and its Flush does not wait for a turn
	c.endHandshake()
}

// failHandshake closes c for err, unless it is closed already, and returns why it was closed.
func (c *connection) failHandshake(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		err = &exception{errno: ErrReadTimeout, suffix: "in the TLS handshake", cause: err}
	} else {
		err = fmt.Errorf("TLS handshake: %w", err)
	}
	c.mu.Lock()
	s := c.state.load()
	if s&closed == 0 {
		c.counters().events[failedHandshakeEvent].Add(1)
	}
	c.markFailed(err)
	err = c.cause()
	c.unlock()
	// A peer that leaves without a word is a health check, and would crowd out the rest.
	if s&closed == 0 && s&(heard|peerClosed) != peerClosed && c.settings.loop != nil {
		c.settings.loop.handshakeLog.Warn(10, time.Minute, "netpoll: TLS handshake failed",
			"remote", c.knownAddresses().Remote, "error", logging.Printable(err.Error()))
	}
	return err
}

// A handshakeConn is a connection as its handshake sees it. Deadlines apply to it,
// but the handshake timeout takes the place of the read and write timeouts.
type handshakeConn struct{ *connection }

func (h handshakeConn) Write(p []byte) (int, error) {
	return h.writeLocked(p, h.clock().After(h.settings.handshakeTimeout))
}

// Close is how crypto/tls cancels a handshake, which startTLS does itself with the right cause.
func (handshakeConn) Close() error { return nil }

// Await implements [transport.Plain].
func (h handshakeConn) Await(from transport.Layer, p []byte) (int, error) {
	n, err := h.readBypassed(from, p)
	return n, h.asReadError(err)
}
