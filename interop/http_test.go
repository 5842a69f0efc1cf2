package interop

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

// serveHTTP runs s, over TLS if it has a TLSConfig, and returns a client that reaches it.
func serveHTTP(t *testing.T, l link, s *http.Server) *http.Client {
	served := testkit.Go(func() error {
		if s.TLSConfig != nil {
			return s.ServeTLS(l.Listener, "", "")
		}
		return s.Serve(l.Listener)
	})
	client := &http.Client{Transport: &http.Transport{DialContext: l.dial}, Timeout: testkit.Hang}
	t.Cleanup(func() {
		client.CloseIdleConnections()
		_ = s.Close()
		assert.ErrorIs(t, testkit.Await(t, served), http.ErrServerClosed)
	})
	return client
}

// post may be called from any goroutine.
func post(t *testing.T, c *http.Client, url string, body []byte) []byte {
	t.Helper()
	resp, err := c.Post(url, "application/octet-stream", bytes.NewReader(body))
	if !assert.NoError(t, err) {
		return nil
	}
	defer resp.Body.Close()
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	reply, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	return reply
}

func echoHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

// reportOpened delivers each connection that s accepts.
func reportOpened(s *http.Server) <-chan net.Conn {
	conns := make(chan net.Conn, 100)
	s.ConnState = func(c net.Conn, state http.ConnState) {
		if state == http.StateNew {
			conns <- c
		}
	}
	return conns
}

func TestHTTPKeepAlive(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		s := &http.Server{Handler: http.HandlerFunc(echoHTTP), ReadTimeout: time.Hour, WriteTimeout: time.Hour}
		opened := reportOpened(s)
		client := serveHTTP(t, l, s)
		client.Transport.(*http.Transport).MaxConnsPerHost = 1
		testkit.TimedTrial(t, testkit.HTTPReuseWait/2, func() error {
			before := len(opened)
			for _, size := range []int{0, 1, 4096, large, 100, 70_000, 0} {
				body := testkit.Pattern(size)
				testkit.SameBytes(t, body, post(t, client, "http://server/", body))
			}
			if n := len(opened) - before; n > 1 {
				return fmt.Errorf("the requests took %d connections", n)
			}
			return nil
		})
	})
}

func TestHTTP2OverTLS(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		serverTLS, clientTLS := tlsConfigs()
		s := &http.Server{TLSConfig: serverTLS, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "HTTP/2.0", r.Proto)
			echoHTTP(w, r)
		})}
		opened := reportOpened(s)
		client := serveHTTP(t, l, s)
		transport := client.Transport.(*http.Transport)
		transport.TLSClientConfig, transport.ForceAttemptHTTP2 = clientTLS, true
		require.Equal(t, "first", string(post(t, client, "https://server/", []byte("first"))))

		var streams sync.WaitGroup
		for i := range 16 {
			streams.Go(func() {
				body := testkit.Pattern(i * 50_000)
				assert.True(t, bytes.Equal(body, post(t, client, "https://server/", body)), "stream %d", i)
			})
		}
		streams.Wait()
		assert.Len(t, opened, 1)
	})
}

func TestHTTPServesFiles(t *testing.T) {
	content, dir := testkit.Pattern(large), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), content, 0o600))
	eachLink(t, func(t *testing.T, l link) {
		client := serveHTTP(t, l, &http.Server{Handler: http.FileServer(http.Dir(dir))})
		for byteRange, want := range map[string][]byte{"": content, "bytes=1000-299999": content[1000:300_000]} {
			req, err := http.NewRequest(http.MethodGet, "http://server/file", nil)
			require.NoError(t, err)
			req.Header.Set("Range", byteRange)
			resp, err := client.Do(req)
			require.NoError(t, err)
			got, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			testkit.SameBytes(t, want, got)
		}
	})
}

func TestHTTPHijack(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		client := serveHTTP(t, l, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if !assert.NoError(t, err) {
				return
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, buffered.Reader)
		})})
		req, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, "http://server/", nil)
		require.NoError(t, err)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		resp, err := client.Transport.RoundTrip(req) // the client's Timeout would hide the writable body
		require.NoError(t, err)
		defer resp.Body.Close()
		require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
		testkit.RoundTrip(t, resp.Body.(io.ReadWriter), testkit.Pattern(large))
	})
}

func TestHTTPCancellationReachesTheHandler(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		ctx, cancel := context.WithCancel(t.Context())
		seen := make(chan error, 1)
		client := serveHTTP(t, l, &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			<-r.Context().Done()
			seen <- r.Context().Err()
		})})
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://server/", nil)
		require.NoError(t, err)
		_, err = client.Do(req) //nolint:bodyclose // there is no response
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, testkit.Await(t, seen), context.Canceled)
	})
}

// net/http answers 400 unless it recognises the read error as a timeout.
func TestHTTPDropsASilentClientQuietly(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		serveHTTP(t, l, &http.Server{ReadHeaderTimeout: testkit.Moment})
		testkit.ExpectClosed(t, l.connect(t))
	})
}

// net/http half-closes before closing, so that a reset does not destroy its reply.
func TestHTTPRefusalReachesAClientThatKeepsSending(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		serveHTTP(t, l, &http.Server{MaxHeaderBytes: 1})
		conn := l.connect(t)
		testkit.Send(t, conn, "GET / HTTP/1.1\r\nHost: server\r\nPadding: "+strings.Repeat("x", 32<<10))
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, resp.StatusCode)
		_, err = io.ReadAll(resp.Body)
		assert.NoError(t, err)
	})
}

func TestHTTPShutdownFinishesRequests(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) {
		begun, stopping := make(chan struct{}), make(chan struct{})
		s := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			close(begun)
			<-stopping
			echoHTTP(w, r)
		})}
		s.RegisterOnShutdown(func() { close(stopping) })
		client := serveHTTP(t, l, s)
		reply := testkit.Go(func() []byte { return post(t, client, "http://server/", []byte("in flight")) })
		testkit.Await(t, begun)

		require.NoError(t, s.Shutdown(testkit.Context(t)))
		assert.Equal(t, "in flight", string(testkit.Await(t, reply)))
		_, err := l.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}
