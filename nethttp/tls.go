package nethttp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// tlsConfigFor returns the configuration that server.ServeTLS would use.
func tlsConfigFor(server *http.Server, certFile, keyFile string) (*tls.Config, error) {
	// With no connection to serve, this only sets up HTTP/2 and checks for a certificate.
	err := server.ServeTLS(new(handover), certFile, keyFile)
	if !errors.Is(err, errHandedOver) && !errors.Is(err, http.ErrServerClosed) {
		return nil, err
	}
	config := server.TLSConfig.Clone()
	if config == nil {
		config = new(tls.Config)
	}
	config.NextProtos = nextProtos(server, append([]string(nil), config.NextProtos...))
	if certFile != "" || keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// A secureConn is a conn as net/http has it under TLS. Given the bare tls.Conn,
// net/http would read the plain text out of the proof's sight.
//
// But only on a bare one does net/http speak HTTP/2, or report a failed handshake.
// So if the handshake leads anywhere but to HTTP/1, the tls.Conn is handed over as
// a connection of its own, and the secureConn acts as one that has ended.
type secureConn struct {
	*tls.Conn
	under      *conn
	shaken     sync.Once
	handedOver atomic.Bool
}

// RemoteAddr is net/http's first call from a connection's own goroutine, and one that it
// allows to block. The handshake belongs there, before the first request's timeouts begin.
func (s *secureConn) RemoteAddr() net.Addr {
	s.shaken.Do(s.handshake)
	return s.Conn.RemoteAddr()
}

func (s *secureConn) handshake() {
	defer s.survivePanic()
	server := s.under.host.server
	timeout := handshakeTimeout(server)
	if timeout > 0 {
		_ = s.under.SetDeadline(time.Now().Add(timeout)) // it never fails
	}
	if s.HandshakeContext(context.WithValue(s.under.ctx, http.LocalAddrContextKey, s.LocalAddr())) == nil {
		if timeout > 0 { // otherwise any deadline is a hook's
			_ = s.under.SetDeadline(time.Time{})
		}
		switch s.ConnectionState().NegotiatedProtocol {
		case "", "http/1.0", "http/1.1":
			return
		}
	}
	if !handOver(server, s.Conn, func() { s.handedOver.Store(true) }) {
		_ = s.Conn.Close() // which the first Read reports
	}
}

// survivePanic treats a panic in a callback of the tls.Config as net/http would,
// which calls RemoteAddr before it is ready to recover from one.
func (s *secureConn) survivePanic() {
	fault := recover()
	if fault == nil {
		return
	}
	if fault != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		s.under.host.logf("http: panic serving %v: %v\n%s", s.under.RemoteAddr(), fault, debug.Stack())
	}
	s.under.closeStream() // which the first Read reports
}

// handshakeTimeout is the shortest of the timeouts that are set, as in net/http.
func handshakeTimeout(server *http.Server) (shortest time.Duration) {
	for _, d := range [...]time.Duration{server.ReadHeaderTimeout, server.ReadTimeout, server.WriteTimeout} {
		if d > 0 && (shortest == 0 || d < shortest) {
			shortest = d
		}
	}
	return shortest
}

func (s *secureConn) Read(p []byte) (int, error) {
	if s.shaken.Do(s.handshake); s.handedOver.Load() {
		return 0, io.EOF
	}
	return s.under.read(p)
}

func (s *secureConn) Write(p []byte) (int, error) {
	if s.under.inPrimer() {
		return len(p), nil
	}
	return s.Conn.Write(p)
}

func (s *secureConn) Close() error {
	if s.handedOver.Load() {
		return nil
	}
	return s.under.close()
}

func (s *secureConn) SetReadDeadline(t time.Time) error {
	if s.handedOver.Load() {
		return nil
	}
	return s.under.SetReadDeadline(t)
}

func (s *secureConn) SetWriteDeadline(t time.Time) error {
	if s.handedOver.Load() || s.under.inPrimer() {
		return nil
	}
	return s.under.SetWriteDeadline(t)
}
