package nethttp

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// A host is this package's state for one server. It stands between net/http and
// the user's handler and hooks, and keeps resting and resuming from them.
type host struct {
	server *http.Server

	// The user's own, any of which may be nil.
	handler     http.Handler
	connState   func(net.Conn, http.ConnState)
	connContext func(context.Context, net.Conn) context.Context
	baseContext func(net.Listener) context.Context

	proofFailed atomic.Bool // net/http does not work as the proof needs

	mu       sync.Mutex
	sentinel *sentinel // nil while no connection rests
}

// installing keeps two calls of Serve from both wrapping a server's fields.
var installing sync.Mutex

// hostFor returns the server's host. As that is its Handler, no registry keeps a server alive.
func hostFor(server *http.Server, ln net.Listener) (*host, error) {
	switch {
	case server == nil:
		return nil, errors.New("nethttp: nil server")
	case ln == nil:
		return nil, errors.New("nethttp: nil listener")
	}
	installing.Lock()
	defer installing.Unlock()
	if h, ok := server.Handler.(*host); ok && h.server == server {
		return h, nil
	}
	h := &host{
		server:      server,
		handler:     server.Handler,
		connState:   server.ConnState,
		connContext: server.ConnContext,
		baseContext: server.BaseContext,
	}
	server.Handler, server.ConnState, server.ConnContext = h, h.onConnState, h.onConnContext
	if h.baseContext != nil {
		server.BaseContext = h.onBaseContext
	}
	return h, nil
}

// ServeHTTP finds the request's connection in its context, where the key is h.
func (h *host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch c := r.Context().Value(h).(type) {
	case *sentinel:
		return
	case *conn:
		if c.isPrimer(r) {
			return
		}
		c.noteRequest(r)
	}
	if h.handler != nil {
		h.handler.ServeHTTP(w, r)
	} else {
		http.DefaultServeMux.ServeHTTP(w, r)
	}
}

func (h *host) onBaseContext(ln net.Listener) context.Context {
	if l, ok := ln.(*listener); ok {
		return h.baseContext(l.forUser())
	}
	if _, internal := ln.Addr().(internalAddr); internal {
		return context.Background()
	}
	return h.baseContext(ln)
}

func (h *host) onConnContext(ctx context.Context, nc net.Conn) context.Context {
	if s, ok := nc.(*sentinel); ok {
		return context.WithValue(ctx, h, s)
	}
	if c := h.beneath(nc); c != nil {
		return c.ctx
	}
	c := h.own(nc)
	if c == nil {
		return h.userContext(ctx, nc)
	}
	if c.ctx == nil {
		if c.ctx = h.userContext(ctx, c.forUser()); c.ctx == nil {
			return nil // for net/http to complain of
		}
	}
	return context.WithValue(c.ctx, h, c)
}

func (h *host) userContext(ctx context.Context, nc net.Conn) context.Context {
	if h.connContext == nil {
		return ctx
	}
	return h.connContext(ctx, nc)
}

func (h *host) onConnState(nc net.Conn, state http.ConnState) {
	if s, ok := nc.(*sentinel); ok {
		s.noteState(state)
	} else if c := h.own(nc); c != nil {
		c.noteState(state)
	} else if state != http.StateNew || h.beneath(nc) == nil {
		h.report(nc, state)
	}
}

func (h *host) report(nc net.Conn, state http.ConnState) {
	if h.connState != nil {
		h.connState(nc, state)
	}
}

func (h *host) logf(format string, args ...any) {
	logger := h.server.ErrorLog
	if logger == nil {
		logger = log.Default()
	}
	logger.Printf(format, args...)
}

// own returns the conn that net/http knows as nc, or nil if there is none.
func (h *host) own(nc net.Conn) *conn {
	c, _ := nc.(*conn)
	if secure, ok := nc.(*secureConn); ok {
		c = secure.under
	}
	if c == nil || c.host != h {
		return nil
	}
	return c
}

// beneath is own for the bare tls.Conn that a secureConn has handed over.
func (h *host) beneath(nc net.Conn) *conn {
	if bare, ok := nc.(*tls.Conn); ok {
		return h.own(bare.NetConn())
	}
	return nil
}
