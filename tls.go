package netpoll

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"time"

	"github.com/netpoll/netpoll/internal/transport"
)

// WithTLS secures connections with crypto/tls. The handshake comes before
// OnPrepare, and a connection that fails it is closed with no callback. After
// it, everything works on plain text, and an idle connection holds no goroutine.
//
// A server's config needs a certificate. For [Dial] it may be nil, and an empty
// ServerName is taken from the address. Renegotiation is refused, whatever the
// config allows: a server that asks for it ends the connection with an error.
func WithTLS(config *tls.Config) Option {
	if config == nil {
		config = new(tls.Config)
	}
	return Option{func(s *settings) {
		s.hasCertificate = len(config.Certificates) > 0 || config.GetCertificate != nil || config.GetConfigForClient != nil
		s.handshake = func(ctx context.Context, c *connection) error { return handshake(ctx, c, config) }
	}}
}

// WithHandshakeTimeout bounds the TLS handshake. The default is 10 seconds.
func WithHandshakeTimeout(d time.Duration) Option {
	return Option{func(s *settings) { s.handshakeTimeout = d }}
}

// ConnectionState returns the details of c's TLS session, if it was opened [WithTLS].
func ConnectionState(c Connection) (state tls.ConnectionState, ok bool) {
	if core := coreOf(c); core != nil {
		if t, ok := core.layer().(*transport.TLS); ok {
			return t.ConnectionState(), true
		}
	}
	return state, false
}

// handshake runs over the plain connection, and then slips TLS in between c's
// buffers and its socket. Positions in the input go on counting from where they were.
func handshake(ctx context.Context, c *connection, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, c.settings.handshakeTimeout)
	defer cancel()
	c.mu.Lock()
	c.beginHandshake()
	c.unlock()

	namesServer := config.ServerName != "" || config.InsecureSkipVerify
	client := c.settings.tlsClient || !c.settings.hasCertificate || (namesServer && c.traits.has(dialled))
	if client && config.ServerName == "" {
		config = config.Clone()
		config.ServerName = c.settings.serverName
	}
	t, err := transport.Handshake(ctx, handshakeConn{c}, config, client)
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err() // bare, so that the dial error's Timeout sees it
	case err != nil:
		return fmt.Errorf("TLS handshake: %w", err)
	}

	c.mu.Lock()
	defer c.unlock()
	var inner transport.Layer = c.socket
	if c.traits.has(packets) && !c.traits.has(unpolled) {
		inner = &transport.PacketStream{Socket: c.socket}
	}
	t.Start(inner, c.in.Clone(c.Len()), c.owner())
	c.in.Shrink()
	upper := transport.Upper(t)
	c.upper.Store(&upper)
	c.endHandshake()
	c.receive()
	return nil
}

// A handshakeConn gives the right cause when crypto/tls cancels a handshake by closing it.
type handshakeConn struct{ *connection }

func (h handshakeConn) Close() error {
	h.closeWith(fmt.Errorf("TLS handshake: %w", os.ErrDeadlineExceeded))
	return nil
}
