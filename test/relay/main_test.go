// Package relay tests Relay.
package relay

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A side is one of the connections to be relayed, and its peer.
type side struct {
	c    netpoll.Connection
	peer net.Conn
	tcp  net.Conn // the peer's socket, or nil if it cannot be reset
}

type opener func(t *testing.T, opts ...netpoll.Option) side

func dialled(t *testing.T, opts ...netpoll.Option) side {
	c, peer := testkit.Pair(t, "tcp", opts...)
	return side{c, peer, peer}
}

func served(t *testing.T, opts ...netpoll.Option) side {
	c, peer := testkit.ServedPair(t, testkit.Listen(t, "tcp"), nil, opts...)
	return side{c, peer, peer}
}

func unixSocket(t *testing.T, opts ...netpoll.Option) side {
	c, peer := testkit.Pair(t, "unix", opts...)
	return side{c, peer, nil}
}

func tlsServer(t *testing.T, opts ...netpoll.Option) side {
	server, client := testkit.TLSConfigs(t)
	server.SessionTicketsDisabled = true
	c, peer, wire := testkit.TLSPair(t, server, client, opts...)
	return side{c, peer, wire.Conn}
}

func tlsClient(t *testing.T, opts ...netpoll.Option) side {
	server, client := testkit.TLSConfigs(t)
	client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	ln := testkit.ListenNet(t, "tcp")
	accepted := testkit.Go(func() *tls.Conn {
		conn, _ := ln.Accept()
		_ = conn.SetDeadline(time.Now().Add(testkit.Hang))
		peer := tls.Server(conn, server)
		_ = peer.Handshake() // the dial reports a failure
		return peer
	})
	c := testkit.Dial(t, ln.Addr(), append(opts, netpoll.WithTLS(client))...)
	peer := testkit.Await(t, accepted)
	t.Cleanup(func() { _ = peer.NetConn().Close() })
	return side{c, peer, peer.NetConn()}
}

func adopted(t *testing.T, wrap func(*net.TCPConn) net.Conn, opts ...netpoll.Option) side {
	ln := testkit.ListenNet(t, "tcp")
	peer := testkit.DialNet(t, ln.Addr())
	c, err := netpoll.Adopt(wrap(testkit.Accept(t, ln).(*net.TCPConn)), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return side{c, peer, peer}
}

func wrapper(t *testing.T, opts ...netpoll.Option) side {
	return adopted(t, func(c *net.TCPConn) net.Conn { return struct{ *net.TCPConn }{c} }, opts...)
}

// A pair is two sides that are being relayed.
type pair struct {
	a, b side
	done chan error
}

func join(t *testing.T, a, b side) pair {
	p := pair{a, b, make(chan error, 2)}
	netpoll.Relay(a.c, b.c, func(err error) { p.done <- err })
	t.Cleanup(func() {
		if len(p.done) > 0 {
			t.Errorf("done ran unexpectedly, with %v", <-p.done)
		}
	})
	return p
}

// eachPair relays every kind of connection to plain TCP, in both positions, and a few to their like.
// With resets set, it leaves out those that have no way to show one.
func eachPair(t *testing.T, resets bool, test func(t *testing.T, p pair)) {
	testkit.CheckLeaks(t)
	for name, open := range map[string][2]opener{
		"tcp-tcp": {served, dialled}, "tls-tcp": {tlsServer, dialled}, "tcp-tls": {served, tlsClient},
		"tls-tls": {tlsServer, tlsClient}, "wrapper-tcp": {wrapper, dialled}, "tcp-wrapper": {served, wrapper},
		"unix-tcp": {unixSocket, dialled}, "tcp-unix": {served, unixSocket},
	} {
		open := open
		if resets && (name == "unix-tcp" || name == "tcp-unix") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, join(t, open[0](t), open[1](t)))
		})
	}
}

// ping checks that both directions work.
func (p pair) ping(t *testing.T) {
	t.Helper()
	testkit.Send(t, p.a.peer, "ping")
	testkit.Expect(t, p.b.peer, "ping")
	testkit.Send(t, p.b.peer, "pong")
	testkit.Expect(t, p.a.peer, "pong")
}

// result waits for done, and checks that both sides are closed by then.
func (p pair) result(t *testing.T) error {
	t.Helper()
	err := testkit.Await(t, p.done)
	require.Error(t, netpoll.CloseCause(p.a.c))
	require.Error(t, netpoll.CloseCause(p.b.c))
	return err
}

// finish ends both directions, and wants nothing more to arrive.
func (p pair) finish(t *testing.T) {
	t.Helper()
	testkit.CloseWrite(t, p.a.peer)
	testkit.ExpectRest(t, p.b.peer, nil)
	testkit.CloseWrite(t, p.b.peer)
	testkit.ExpectRest(t, p.a.peer, nil)
	require.NoError(t, p.result(t))
}

// stall sends from a's peer to b's, which does not read, until the relay is held up.
// It returns a function that stops the sender after its present write, and delivers how much it sent.
func (p pair) stall(t *testing.T) (stop func() <-chan int) {
	t.Helper()
	testkit.ShrinkSendBuffer(p.b.c)
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	var total atomic.Int64
	sent := testkit.Go(func() int {
		for ctx.Err() == nil {
			n, err := p.a.peer.Write(chunk)
			if total.Add(int64(n)); err != nil {
				break
			}
		}
		return int(total.Load())
	})
	_, secure := netpoll.ConnectionState(p.b.c)
	layered := secure || testkit.Portable || testkit.DescriptorOf(p.b.c) < 0 // then bytes may wait outside the queue
	testkit.Eventually(t, func() bool {
		before := total.Load()
		time.Sleep(testkit.Briefly)
		return before > 0 && total.Load() == before && (layered || netpoll.Unsent(p.b.c) > 0)
	}, "the relay to be held up")
	return func() <-chan int { cancel(); return sent }
}

// chunk is what stall sends, over and over.
var chunk = testkit.Pattern(100_000)

// readChunks reads to the end, checks the bytes, and returns how many came and what ended them.
func readChunks(t *testing.T, r io.Reader) (total int, err error) {
	t.Helper()
	buf := make([]byte, len(chunk))
	for err == nil {
		var n int
		want := chunk[total%len(chunk):]
		n, err = r.Read(buf[:len(want)])
		testkit.SameBytes(t, want[:n], buf[:n])
		total += n
	}
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	return total, err
}

// expectReset checks that want arrives, and then a reset.
func expectReset(t *testing.T, peer net.Conn, want []byte) {
	t.Helper()
	got, err := io.ReadAll(peer)
	require.Error(t, err, "a clean end")
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	if runtime.GOOS != "windows" { // which drops unread input at a reset
		testkit.SameBytes(t, want, got)
	}
}
