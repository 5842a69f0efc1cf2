package main

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

// join connects a client, and returns once it and the others have heard its greeting.
func join(t *testing.T, addr net.Addr, others ...*websocket.Conn) *websocket.Conn {
	c, _, err := websocket.Dial(testkit.Context(t), "ws://"+addr.String(), nil) //nolint:bodyclose // Dial closes it
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.CloseNow() })
	c.SetReadLimit(maxMessage)
	say(t, c, websocket.MessageText, []byte("hello"), append(others, c)...)
	return c
}

func say(t *testing.T, c *websocket.Conn, kind websocket.MessageType, message []byte, hearers ...*websocket.Conn) {
	require.NoError(t, c.Write(testkit.Context(t), kind, message))
	for _, hearer := range hearers {
		hear(t, hearer, kind, message)
	}
}

func hear(t *testing.T, c *websocket.Conn, kind websocket.MessageType, message []byte) {
	gotKind, got, err := c.Read(testkit.Context(t))
	require.NoError(t, err)
	require.Equal(t, kind, gotKind)
	testkit.SameBytes(t, message, got)
}

// closeStatus reads to the end, and returns the close frame's status or -1.
func closeStatus(t *testing.T, c *websocket.Conn) websocket.StatusCode {
	for ctx := testkit.Context(t); ; {
		if _, _, err := c.Read(ctx); err != nil {
			require.NoError(t, ctx.Err())
			return websocket.CloseStatus(err)
		}
	}
}

func sayInFragments(t *testing.T, c *websocket.Conn, fragments ...string) {
	w, err := c.Writer(testkit.Context(t), websocket.MessageText)
	require.NoError(t, err)
	for _, fragment := range fragments {
		testkit.Send(t, w, fragment)
	}
	require.NoError(t, w.Close())
}

func TestBroadcast(t *testing.T) {
	addr := program.Start(t).Addr
	alice := join(t, addr)
	bob := join(t, addr, alice)
	for _, size := range []int{0, 125, 126, maxMessage} {
		say(t, alice, websocket.MessageBinary, testkit.Pattern(size), alice, bob)
	}
	sayInFragments(t, bob, "caf\xc3", "\xa9")
	hear(t, alice, websocket.MessageText, []byte("café"))

	alice.CloseRead(testkit.Context(t)) // Ping needs a reader
	require.NoError(t, alice.Ping(testkit.Context(t)))
	require.NoError(t, bob.Close(websocket.StatusNormalClosure, ""))
}

func TestStalledClientIsDropped(t *testing.T) {
	addr := program.Start(t).Addr
	stalled := join(t, addr)
	talker, message := join(t, addr), testkit.Pattern(maxMessage)
	for sent := 0; sent < 48<<20; sent += len(message) { // more than socket buffers hold
		say(t, talker, websocket.MessageBinary, message, talker)
	}
	require.EqualValues(t, -1, closeStatus(t, stalled))
}

func TestIdleClientsHoldNoGoroutine(t *testing.T) {
	const clients = 50
	testkit.CheckLeaks(t)
	loop, err := new(room).newEventLoop()
	require.NoError(t, err)
	ln := testkit.Listen(t, "tcp")
	served := testkit.Go(func() error { return loop.Serve(ln) })

	before := testkit.Goroutines()
	for i := 0; i < clients; i++ {
		c := testkit.DialNet(t, ln.Addr())
		testkit.Send(t, c, "GET / HTTP/1.1\r\nHost: chat\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
		testkit.Expect(t, c, "HTTP/1.1 101")
	}
	if !testkit.Portable {
		testkit.Eventually(t, func() bool { return testkit.Goroutines() < before+clients/5 }, "the goroutines to end")
	}
	require.Equal(t, clients, netpoll.ReadStats().Open)
	require.NoError(t, ln.Close())
	require.NoError(t, testkit.Await(t, served))
}

func TestBadInputClosesItsConnection(t *testing.T) {
	addr := program.Start(t).Addr
	c := join(t, addr)
	say(t, c, websocket.MessageText, []byte("\xff"))
	require.Equal(t, websocket.StatusInvalidFramePayloadData, closeStatus(t, c))

	c = join(t, addr)
	sayInFragments(t, c, strings.Repeat("x", maxMessage), "x")
	require.Equal(t, websocket.StatusMessageTooBig, closeStatus(t, c))

	c = join(t, addr)
	_ = c.Write(testkit.Context(t), websocket.MessageBinary, make([]byte, maxMessage+1)) // may be cut short
	require.EqualValues(t, -1, closeStatus(t, c))

	plain := testkit.DialNet(t, addr)
	testkit.Send(t, plain, "GET / HTTP/1.1\r\nHost: chat\r\n\r\n")
	response, err := io.ReadAll(plain)
	require.NoError(t, err)
	require.Contains(t, string(response), "400 Bad Request")
}

func TestInterruptSaysGoodbye(t *testing.T) {
	server := program.Start(t)
	c := join(t, server.Addr)
	server.Interrupt(t)
	require.Equal(t, websocket.StatusGoingAway, closeStatus(t, c))
	server.Wait(t)
}
