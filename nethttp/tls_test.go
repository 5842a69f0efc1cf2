package nethttp_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/nethttp"
)

// tlsOver has c, which is yet to be used, speak TLS through wire.
func tlsOver(c *client, wire net.Conn) *tls.Conn {
	secure := tls.Client(wire, c.rig.clientTLS)
	c.Conn = secure
	c.in.Reset(secure)
	return secure
}

// fetchTwice makes two requests through transport, with a pause between them, and then shuts the server down.
func fetchTwice(r *rig, transport *http.Transport, scheme string) (seen []any) {
	r.mux.HandleFunc("/proto", func(w http.ResponseWriter, q *http.Request) {
		fmt.Fprint(w, q.Proto, q.TLS != nil, q.Context().Value(recordKey{}) != nil)
	})
	c := r.start().dial()
	transport.Dial = func(string, string) (net.Conn, error) { return c.tcp, nil } //nolint:staticcheck // no context is needed
	for i := 0; i < 2; i++ {
		response, err := (&http.Client{Transport: transport}).Get(scheme + "://netpoll.test/proto")
		require.NoError(r.t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(r.t, err)
		require.NoError(r.t, response.Body.Close())
		seen = append(seen, string(body))
		testkit.Eventually(r.t, func() bool { _, events := c.heard(); return strings.HasSuffix(events, "idle") }, "the stream to end")
		pause()
	}
	shutdown := testkit.Go(func() error { return r.server.Shutdown(testkit.Context(r.t)) })
	transport.CloseIdleConnections() // or Shutdown would give the client a second to leave
	require.NoError(r.t, testkit.Await(r.t, shutdown))
	return append(seen, c.history())
}

func TestHTTP2(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, true, func(t *testing.T, r *rig) []any {
		seen := fetchTwice(r, &http.Transport{TLSClientConfig: r.clientTLS, ForceAttemptHTTP2: true}, "https")
		require.Equal(t, "HTTP/2.0true true", seen[0])
		return seen
	})
}

// negotiate returns what a client that offers each protocol in turn, and then all, is given.
func negotiate(r *rig) (seen []any) {
	r.start()
	for _, offer := range [][]string{{"h2"}, {"http/1.1"}, {"custom"}, {"http/1.1", "custom", "h2"}} {
		r.clientTLS = r.clientTLS.Clone()
		r.clientTLS.NextProtos = offer
		secure := r.dial().Conn.(*tls.Conn)
		seen = append(seen, secure.Handshake() == nil, secure.ConnectionState().NegotiatedProtocol)
	}
	return seen
}

func TestProtocolNegotiation(t *testing.T) {
	type nextProto = map[string]func(*http.Server, *tls.Conn, http.Handler)
	for name, set := range map[string]func(*http.Server){
		"default":      func(*http.Server) {},
		"HTTP/2 off":   func(s *http.Server) { s.TLSNextProto = nextProto{} },
		"HTTP/1 first": func(s *http.Server) { s.TLSConfig.NextProtos = []string{"http/1.1", "h2"} },
		"custom":       func(s *http.Server) { s.TLSConfig.NextProtos = []string{"custom"} },
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			compareOn(t, true, func(_ *testing.T, r *rig) []any { set(r.server); return negotiate(r) })
		})
	}
}

func TestOtherProtocolWorksWithKeepAlivesOff(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, true, func(t *testing.T, r *rig) []any {
		r.server.SetKeepAlivesEnabled(false)
		r.server.TLSConfig.NextProtos, r.clientTLS.NextProtos = []string{"echo"}, []string{"echo"}
		r.server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"echo": func(_ *http.Server, c *tls.Conn, _ http.Handler) { _, _ = io.Copy(c, c) },
		}
		c := r.start().dial()
		testkit.RoundTrip(t, c, "hello")
		require.NoError(t, r.server.Close())
		return []any{c.reply(), c.history()}
	})
}

func TestPlainRequestToATLSServer(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, true, func(t *testing.T, r *rig) []any {
		c := r.start().dial()
		c.Conn = c.tcp
		c.in.Reset(c.tcp)
		reply := c.ask(get("/"))
		require.Contains(t, reply, "HTTP request to an HTTPS server")
		return []any{reply, c.history(), strings.ReplaceAll(r.logs.String(), c.LocalAddr().String(), "")}
	})
}

func TestPanicInAHandshakeCostsOneConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, true, func(t *testing.T, r *rig) []any {
		faults := make(chan any, 2)
		faults <- http.ErrAbortHandler
		faults <- "no such tenant"
		close(faults)
		r.server.TLSConfig.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			if fault, ok := <-faults; ok {
				panic(fault)
			}
			return r.server.TLSConfig, nil
		}
		aborted, failed := r.start().dial(), r.dial()
		seen := []any{aborted.ask(get("/")), aborted.history(), r.logs.String(), failed.ask(get("/")), failed.history()}
		message, stack, _ := strings.Cut(r.logs.String(), "\n")
		require.Contains(t, stack, "TestPanicInAHandshakeCostsOneConnection")
		return append(seen, strings.ReplaceAll(message, failed.LocalAddr().String(), ""), r.dial().ask(get("/")))
	})
}

func TestCloseEndsAHandshake(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, true, func(t *testing.T, r *rig) []any {
		c := r.start().dial()
		testkit.Eventually(t, func() bool { return c.serverSide() != nil }, "the connection to be accepted")
		require.NoError(t, r.server.Close())
		testkit.ExpectClosed(t, c.tcp)
		return []any{c.history()}
	})
}

func TestCertificateFromFiles(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, true)
	certificate := r.server.TLSConfig.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	require.NoError(t, err)
	both := filepath.Join(t.TempDir(), "both.pem")
	require.NoError(t, os.WriteFile(both, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))

	r.server.TLSConfig, r.ln = nil, testkit.ListenNet(t, "tcp")
	require.Equal(t, new(http.Server).ServeTLS(r.ln, "", ""), nethttp.ServeTLS(r.server, r.ln, "", ""))
	served := testkit.Go(func() error { return nethttp.ServeTLS(r.server, r.ln, both, both) })
	require.Equal(t, "200 GET /b ", r.dialIdle().ask(get("/b")))
	require.NoError(t, r.server.Close())
	require.Equal(t, http.ErrServerClosed, testkit.Await(t, served))
}
