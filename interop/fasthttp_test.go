package interop

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestFastHTTP(t *testing.T) {
	// fasthttp's janitors sleep this long between sweeps, and the leak check waits for them.
	const sweep = 200 * time.Millisecond

	eachLink(t, func(t *testing.T, l link) {
		var reused bool
		server := &fasthttp.Server{
			Handler: func(c *fasthttp.RequestCtx) {
				if c.ConnRequestNum() > 1 {
					c.Response.Header.Set("Reused", "yes")
				}
				c.SetBody(c.PostBody())
			},
			ReadTimeout:           testkit.Hang,
			WriteTimeout:          testkit.Hang,
			MaxRequestBodySize:    large,
			MaxIdleWorkerDuration: sweep,
			NoDefaultDate:         true, // the clock's goroutine never ends
		}
		served := testkit.Go(func() error { return server.Serve(l.Listener) })
		client := &fasthttp.HostClient{
			Addr:                "server",
			Dial:                func(string) (net.Conn, error) { return l.dial(t.Context(), "", "") },
			MaxIdleConnDuration: sweep,
		}
		defer client.CloseIdleConnections()

		for _, size := range []int{0, 1, 4096, large, 100, 70_000, 0} {
			var req fasthttp.Request
			var resp fasthttp.Response
			req.Header.SetMethod(fasthttp.MethodPost)
			req.SetRequestURI("http://server/")
			req.SetBody(testkit.Pattern(size))
			require.NoError(t, client.DoTimeout(&req, &resp, testkit.Hang))
			testkit.SameBytes(t, testkit.Pattern(size), resp.Body())
			reused = reused || resp.Header.Peek("Reused") != nil
		}
		assert.True(t, reused, "no connection was kept alive")

		require.NoError(t, server.ShutdownWithContext(testkit.Context(t)))
		assert.NoError(t, testkit.Await(t, served))
	})
}
