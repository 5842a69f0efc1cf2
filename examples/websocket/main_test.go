package main

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/gobwas/ws"
	"github.com/stretchr/testify/require"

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

// serve runs a room in the test's own process.
func serve(t *testing.T, pingAfter time.Duration) (*room, net.Addr) {
	testkit.CheckLeaks(t)
	chat := new(room)
	loop, err := chat.newEventLoop(pingAfter)
	require.NoError(t, err)
	ln := testkit.Listen(t, "tcp")
	served := testkit.Go(func() error { return loop.Serve(ln) })
	t.Cleanup(func() {
		require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, loop)))
		require.NoError(t, testkit.Await(t, served))
	})
	return chat, ln.Addr()
}

// joinRaw connects a client whose frames the test writes and reads itself.
func joinRaw(t *testing.T, addr net.Addr) net.Conn {
	c := testkit.DialNet(t, addr)
	testkit.Send(t, c, "GET / HTTP/1.1\r\nHost: chat\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n")
	testkit.Expect(t, c, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n")
	return c
}

func sendFrames(t *testing.T, c net.Conn, frames ...ws.Frame) {
	var all []byte
	for _, frame := range frames {
		all = append(all, ws.MustCompileFrame(ws.MaskFrame(frame))...)
	}
	testkit.Send(t, c, all)
}

func expectFrames(t *testing.T, c net.Conn, frames ...ws.Frame) {
	for _, frame := range frames {
		testkit.Expect(t, c, ws.MustCompileFrame(frame))
	}
}

func TestIdleClientsHoldNoGoroutine(t *testing.T) {
	const clients = 50
	chat, addr := serve(t, time.Hour)
	before := testkit.Goroutines()
	for i := 0; i < clients; i++ {
		joinRaw(t, addr)
	}
	if !testkit.Portable {
		testkit.Eventually(t, func() bool { return testkit.Goroutines() < before+clients/5 }, "the goroutines to end")
	}
	testkit.Eventually(t, func() bool { return chat.members.Len() == clients }, "all to be members")
}

func TestSilentMemberIsPinged(t *testing.T) {
	_, addr := serve(t, testkit.Briefly)
	c, ping := joinRaw(t, addr), ws.NewPingFrame(nil)
	expectFrames(t, c, ping, ping)
	sendFrames(t, c, ws.NewPongFrame(nil))
	expectFrames(t, c, ping, ping)
}

func TestFragments(t *testing.T) {
	_, addr := serve(t, time.Hour)
	first, middle := ws.NewFrame(ws.OpText, false, []byte("a")), ws.NewFrame(ws.OpContinuation, false, []byte("b"))
	last, whole := ws.NewFrame(ws.OpContinuation, true, []byte("c")), ws.NewBinaryFrame([]byte("d"))
	c := joinRaw(t, addr)
	sendFrames(t, c, first, ws.NewPingFrame([]byte("p")), middle, last, whole, first, last)
	expectFrames(t, c, ws.NewPongFrame([]byte("p")), ws.NewTextFrame([]byte("abc")), whole, ws.NewTextFrame([]byte("ac")))

	for _, misplaced := range [][]ws.Frame{{last}, {first, whole}} {
		c := joinRaw(t, addr)
		sendFrames(t, c, misplaced...)
		expectFrames(t, c, goodbye(ws.StatusProtocolError))
		testkit.ExpectClosed(t, c)
	}
}

func TestNothingFollowsTheGoodbye(t *testing.T) {
	chat, addr := serve(t, time.Hour)
	early, hello, farewell := joinRaw(t, addr), ws.NewTextFrame([]byte("hello")), goodbye(ws.StatusGoingAway)
	sendFrames(t, early, hello)
	expectFrames(t, early, hello)

	chat.broadcast(farewell)
	late := joinRaw(t, addr)
	for _, c := range []net.Conn{early, late} {
		sendFrames(t, c, hello, ws.NewPingFrame(nil), goodbye(ws.StatusNormalClosure))
		testkit.ExpectRest(t, c, ws.MustCompileFrame(farewell))
	}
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
