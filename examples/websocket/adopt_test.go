package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/coder/websocket"
	"github.com/gobwas/ws"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// upgradeInto returns an ordinary http.Handler that makes the WebSocket handshake, gives
// the connection to loop and returns. That ends net/http's goroutine and frees its buffers.
func upgradeInto(loop netpoll.EventLoop) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, _, err := ws.UpgradeHTTP(r, w)
		if err != nil {
			if conn != nil {
				conn.Close()
			}
			return
		}
		early, _ := buffered.Peek(buffered.Reader.Buffered()) // frames that came with the request
		// If the loop is full or shutting down, Adopt closes conn.
		_, _ = netpoll.Adopt(conn, netpoll.WithEventLoop(loop), netpoll.WithInput(early))
	}
}

func echoFrame(_ context.Context, c netpoll.Connection) error {
	frame, err := ws.ReadFrame(c)
	if err != nil || ws.WriteFrame(c, ws.UnmaskFrameInPlace(frame)) != nil {
		return c.Close()
	}
	return nil
}

func TestUpgradedByNetHTTPHoldsNoGoroutine(t *testing.T) {
	const clients = 50
	testkit.CheckLeaks(t)
	loop, err := netpoll.NewEventLoop(echoFrame, netpoll.WithFramer(framer{}))
	require.NoError(t, err)
	server := httptest.NewServer(upgradeInto(loop))
	defer server.Close()

	c, _, err := websocket.Dial(testkit.Context(t), server.URL, nil) //nolint:bodyclose // Dial closes it
	require.NoError(t, err)
	say(t, c, websocket.MessageText, []byte("from another library's client"), c)
	require.NoError(t, c.Close(websocket.StatusNormalClosure, ""))

	before := testkit.Goroutines()
	first := ws.NewTextFrame([]byte("sent along with the request"))
	var last io.Reader
	for i := 0; i < clients; i++ {
		c := testkit.DialNet(t, server.Listener.Addr())
		testkit.Send(t, c, "GET / HTTP/1.1\r\nHost: chat\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"+
			"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"+string(ws.MustCompileFrame(ws.MaskFrame(first))))
		testkit.Expect(t, c, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
			"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n")
		expectFrames(t, c, first)
		last = c
	}
	if !testkit.Portable {
		testkit.Eventually(t, func() bool { return testkit.Goroutines() <= before }, "net/http's goroutines to end")
	}

	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	testkit.ExpectClosed(t, last)
}
