package interop

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/cloudwego/hertz/pkg/app"
	"github.com/cloudwego/hertz/pkg/app/client"
	"github.com/cloudwego/hertz/pkg/app/server"
	"github.com/cloudwego/hertz/pkg/common/config"
	herrors "github.com/cloudwego/hertz/pkg/common/errors"
	"github.com/cloudwego/hertz/pkg/common/hlog"
	"github.com/cloudwego/hertz/pkg/protocol"
	hresp "github.com/cloudwego/hertz/pkg/protocol/http1/resp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// Hertz imports upstream's path, which go.mod points at compat. Nothing here
// selects a transport: these are Hertz's defaults.

type hertzServer struct {
	*server.Hertz
	addr net.Addr
	url  string
}

// serveHertz runs handler until the test ends. Hertz keeps goroutines of its own
// for good, so the leak check counts our connections, which also shows that they were used.
func serveHertz(t *testing.T, handler app.HandlerFunc, opts ...config.Option) hertzServer {
	hlog.SetLevel(hlog.LevelFatal)
	before := netpoll.ReadStats()
	ln := testkit.ListenNet(t, "tcp")
	h := server.New(append(opts, server.WithListener(ln), server.WithExitWaitTime(testkit.Hang))...)
	h.Any("/", handler)
	served := testkit.Go(h.Run)
	t.Cleanup(func() {
		assert.Greater(t, netpoll.ReadStats().Accepted, before.Accepted)
		_ = h.Close()
		assert.NoError(t, testkit.Await(t, served))
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open <= before.Open }, "all connections close")
	})
	return hertzServer{h, ln.Addr(), "http://" + ln.Addr().String() + "/"}
}

func newHertzClient(t *testing.T, opts ...config.ClientOption) *client.Client {
	c, err := client.NewClient(append([]config.ClientOption{
		client.WithDialTimeout(testkit.Hang), client.WithClientReadTimeout(testkit.Hang),
	}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func (s hertzServer) post(c *client.Client, body []byte) (*protocol.Response, error) {
	req, resp := protocol.NewRequest(http.MethodPost, s.url, nil), new(protocol.Response)
	req.SetBody(body)
	return resp, c.Do(context.Background(), req, resp)
}

func echoHertz(_ context.Context, c *app.RequestContext) {
	c.Header("Peer", c.RemoteAddr().String())
	c.Response.SetBody(c.Request.Body())
}

func rawPost(body string) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: server\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

func readResponse(t *testing.T, in *bufio.Reader, status int) (body string) {
	t.Helper()
	resp, err := http.ReadResponse(in, nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, status, resp.StatusCode)
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(data)
}

func TestHertzKeepAlive(t *testing.T) {
	s := serveHertz(t, echoHertz, server.WithMaxRequestBodySize(large))
	c := newHertzClient(t, client.WithPooledConnHealthCheck(true))
	peers := map[string]bool{}
	sizes := []int{0, 1, 4095, 4096, 4097, large, 100, 70_000, 0}
	for _, size := range sizes {
		resp, err := s.post(c, testkit.Pattern(size))
		require.NoError(t, err)
		testkit.SameBytes(t, testkit.Pattern(size), resp.Body())
		peers[resp.Header.Get("Peer")] = true
	}
	assert.Len(t, peers, 1)
}

func TestHertzClientLeavesAConnectionThatTheServerClosed(t *testing.T) {
	s := serveHertz(t, echoHertz, server.WithIdleTimeout(testkit.Moment))
	c := newHertzClient(t, client.WithPooledConnHealthCheck(true))
	before := netpoll.ReadStats().Open
	for range 3 {
		resp, err := s.post(c, []byte("not idempotent"))
		require.NoError(t, err)
		assert.Equal(t, "not idempotent", string(resp.Body()))
		// A close is counted before its FIN is sent, so this waits until only the client's end is open.
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open <= before+1 }, "the server closes")
	}
}

func TestHertzPipelining(t *testing.T) {
	const requests = 500
	conn := testkit.DialNet(t, serveHertz(t, echoHertz).addr)
	body := func(i int) string { return strings.Repeat(fmt.Sprint(i), i) }
	var batch bytes.Buffer
	for i := range requests {
		batch.WriteString(rawPost(body(i)))
	}
	sent := testkit.Go(func() error {
		if _, err := batch.WriteTo(conn); err != nil {
			return err
		}
		return conn.(*net.TCPConn).CloseWrite()
	})
	in := bufio.NewReader(conn)
	for i := range requests {
		require.Equal(t, body(i), readResponse(t, in, http.StatusOK))
	}
	require.NoError(t, testkit.Await(t, sent))
	testkit.ExpectClosed(t, in)
}

func TestHertzStreamsBodies(t *testing.T) {
	content := testkit.Pattern(64 << 20)
	digest := func(r io.Reader) string {
		hash := sha256.New()
		n, err := io.Copy(hash, r)
		return fmt.Sprintf("%d bytes, %x, error %v", n, hash.Sum(nil), err)
	}
	want := digest(bytes.NewReader(content))
	for name, length := range map[string]int{"known length": len(content), "chunked": -1} {
		t.Run(name, func(t *testing.T) {
			s := serveHertz(t, func(_ context.Context, c *app.RequestContext) {
				c.Header("Received", digest(c.RequestBodyStream()))
				c.SetBodyStream(bytes.NewReader(content), length)
			}, server.WithStreamBody(true))
			c := newHertzClient(t, client.WithResponseBodyStream(true))

			req, resp := protocol.NewRequest(http.MethodPost, s.url, nil), new(protocol.Response)
			req.SetBodyStream(bytes.NewReader(content), length)
			require.NoError(t, c.Do(t.Context(), req, resp))
			assert.Equal(t, want, resp.Header.Get("Received"))
			assert.Equal(t, want, digest(resp.BodyStream()))
			assert.NoError(t, resp.CloseBodyStream())
		})
	}
}

// A flushed event must leave even though more input is buffered and the handler blocks.
func TestHertzEventReachesTheClientWhileTheHandlerWaits(t *testing.T) {
	seen := make(chan struct{})
	defer close(seen)
	conn := testkit.DialNet(t, serveHertz(t, func(_ context.Context, c *app.RequestContext) {
		c.Response.HijackWriter(hresp.NewChunkedBodyWriter(&c.Response, c.GetWriter()))
		_, _ = c.WriteString("event")
		_ = c.Flush()
		<-seen
	}).addr)
	testkit.Send(t, conn, rawPost("first")+rawPost("second"))
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // closing would wait for the end of the stream
	require.NoError(t, err)
	testkit.Expect(t, resp.Body, "event")
}

func TestHertzExpectContinue(t *testing.T) {
	conn := testkit.DialNet(t, serveHertz(t, echoHertz).addr)
	in := bufio.NewReader(conn)
	testkit.Send(t, conn, "POST / HTTP/1.1\r\nHost: server\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
	readResponse(t, in, http.StatusContinue)
	testkit.Send(t, conn, "body")
	require.Equal(t, "body", readResponse(t, in, http.StatusOK))
}

func TestHertzServerReadTimeout(t *testing.T) {
	conn := testkit.DialNet(t, serveHertz(t, echoHertz, server.WithReadTimeout(testkit.Moment)).addr)
	in := bufio.NewReader(conn)
	testkit.Send(t, conn, strings.TrimSuffix(rawPost("cut short"), "short"))
	readResponse(t, in, http.StatusBadRequest)
	testkit.ExpectClosed(t, in)
}

func TestHertzServerWriteTimeout(t *testing.T) {
	flushed := make(chan error, 1)
	conn := testkit.DialNet(t, serveHertz(t, func(_ context.Context, c *app.RequestContext) {
		_, _ = c.GetWriter().WriteBinary(make([]byte, 64<<20))
		flushed <- c.GetWriter().Flush()
	}, server.WithWriteTimeout(testkit.Moment)).addr)
	testkit.Send(t, conn, rawPost("the reply is never read"))
	err := testkit.Await(t, flushed)
	assert.ErrorIs(t, err, netpoll.ErrWriteTimeout)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestHertzClientReadTimeout(t *testing.T) {
	begun, gaveUp := make(chan struct{}), make(chan struct{})
	defer close(gaveUp)
	s := serveHertz(t, func(context.Context, *app.RequestContext) {
		close(begun)
		<-gaveUp
	})
	_, err := s.post(newHertzClient(t, client.WithClientReadTimeout(testkit.Moment)), nil)
	assert.ErrorIs(t, err, herrors.ErrTimeout)
	testkit.Await(t, begun)
}

func TestHertzSensesClientDisconnection(t *testing.T) {
	for name, leave := range map[string]func(testing.TB, net.Conn){"FIN": testkit.CloseWrite, "reset": testkit.Reset} {
		t.Run(name, func(t *testing.T) {
			requests := make(chan context.Context)
			conn := testkit.DialNet(t, serveHertz(t, func(ctx context.Context, _ *app.RequestContext) {
				requests <- ctx
				<-ctx.Done()
			}, server.WithSenseClientDisconnection(true)).addr)
			testkit.Send(t, conn, rawPost(""))
			ctx := testkit.Await(t, requests)
			require.NoError(t, ctx.Err())

			leave(t, conn)
			testkit.Await(t, ctx.Done())
		})
	}
}

func TestHertzGracefulStop(t *testing.T) {
	begun, finish := make(chan struct{}), make(chan struct{})
	s := serveHertz(t, func(ctx context.Context, c *app.RequestContext) {
		close(begun)
		<-finish
		echoHertz(ctx, c)
	})
	silent, busy := testkit.DialNet(t, s.addr), testkit.DialNet(t, s.addr)
	testkit.Send(t, busy, rawPost("in flight"))
	testkit.Await(t, begun)

	ctx := testkit.Context(t)
	stopped := testkit.Go(func() error { return s.Shutdown(ctx) })
	testkit.ExpectClosed(t, silent)
	testkit.Quiet(t, stopped, "Shutdown returns during a request")
	close(finish)

	in := bufio.NewReader(busy)
	require.Equal(t, "in flight", readResponse(t, in, http.StatusOK))
	testkit.ExpectClosed(t, in)
	assert.NoError(t, testkit.Await(t, stopped))
	assert.NoError(t, ctx.Err(), "Shutdown ran into its deadline")
}
