package nethttp

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"

	"github.com/netpoll/netpoll"
)

// Serve is server.Serve(ln), with connections that rest while they are idle.
// It may be called for several listeners at once.
//
// A connection can rest if ln's Accept returns one of package netpoll's, a
// *net.TCPConn or a *net.UnixConn. Any other, such as a wrapper that counts or
// decrypts, goes to the server as it is. For HTTPS use [ServeTLS].
func Serve(server *http.Server, ln net.Listener) error {
	h, err := hostFor(server, ln)
	if err != nil {
		return err
	}
	return server.Serve(&listener{Listener: ln, shared: &setup{host: h}})
}

// ServeTLS is server.ServeTLS(ln, certFile, keyFile), with HTTP/1 connections
// that rest while they are idle. They keep their TLS session. See [Serve].
func ServeTLS(server *http.Server, ln net.Listener, certFile, keyFile string) error {
	h, err := hostFor(server, ln)
	if err != nil {
		return err
	}
	config, err := tlsConfigFor(server, certFile, keyFile)
	if err != nil {
		return err
	}
	return server.Serve(&listener{Listener: ln, shared: &setup{host: h}, config: config})
}

// A listener is the user's, with connections that can rest.
type listener struct {
	net.Listener
	shared *setup
	config *tls.Config // nil for plain HTTP
}

func (l *listener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	switch accepted.(type) {
	case *net.TCPConn, *net.UnixConn:
		if accepted, err = netpoll.Adopt(accepted); err != nil {
			return nil, adoptionError{err}
		}
	}
	s, ok := accepted.(socket)
	if !ok && l.config != nil {
		return tls.Server(accepted, l.config), nil
	} else if !ok {
		return accepted, nil
	}
	c := &conn{socket: s, setup: l.shared, deadline: never}
	if l.config != nil || c.host.connContext != nil {
		c.setup = &setup{host: c.host}
	}
	if l.config != nil {
		c.secure = &secureConn{Conn: tls.Server(c, l.config), under: c}
	}
	return c.forServer(), nil
}

// An adoptionError has cost one connection. It is temporary, so that net/http logs it and goes on.
type adoptionError struct{ error }

func (adoptionError) Timeout() bool   { return false }
func (adoptionError) Temporary() bool { return true }

// forUser returns the listener that BaseContext would get without this package.
func (l *listener) forUser() net.Listener {
	if l.config != nil {
		return tls.NewListener(l.Listener, l.config)
	}
	return l.Listener
}

// A handover is a listener with one connection at most. It is how net/http is
// given a connection that has not just been accepted.
type handover struct {
	conn   net.Conn
	onTake func() // Shutdown and Close cannot miss the connection once this has begun
}

var errHandedOver = errors.New("nethttp: no more connections")

// handOver has the server serve c, and reports false if it has been shut down or closed.
func handOver(server *http.Server, c net.Conn, onTake func()) bool {
	l := &handover{conn: c, onTake: onTake}
	_ = server.Serve(l) // it returns as soon as it has started c's goroutine
	return l.conn == nil
}

func (l *handover) Accept() (c net.Conn, err error) {
	if c, l.conn = l.conn, nil; c == nil {
		return nil, errHandedOver
	}
	l.onTake()
	return c, nil
}

func (*handover) Close() error   { return nil }
func (*handover) Addr() net.Addr { return internalAddr{} }

// An internalAddr marks a listener or a connection that the user is not to hear of.
type internalAddr struct{}

func (internalAddr) Network() string { return "nethttp" }
func (internalAddr) String() string  { return "nethttp" }
