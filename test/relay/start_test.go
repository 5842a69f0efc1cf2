package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestPendingOutputAndBufferedInputGoFirst(t *testing.T) {
	testkit.CheckLeaks(t)
	const limit = 64 << 10
	a, b, data := dialled(t, netpoll.WithReadBufferLimit(limit)), tlsServer(t), testkit.Pattern(1<<20)
	sent := testkit.WriteInBackground(a.peer, data)
	testkit.AwaitBuffered(t, a.c, limit) // so reading is paused
	testkit.Send(t, b.peer, "banner")
	testkit.CloseWrite(t, b.peer)
	testkit.AwaitLen(t, b.c, 6)
	require.NoError(t, netpoll.Send(b.c, []byte("queued ")))
	aliased := testkit.Pattern(8 << 10)
	want := "queued " + string(aliased) + string(data)
	_, err := b.c.Writer().WriteBinary(aliased)
	require.NoError(t, err)
	testkit.Pend(t, a.c.Writer(), "pending ")

	p := join(t, a, b)
	clear(aliased)
	testkit.ExpectRest(t, a.peer, []byte("pending banner"))
	testkit.Expect(t, b.peer, want)
	require.NoError(t, <-sent)
	testkit.CloseWrite(t, a.peer)
	require.NoError(t, p.result(t))
}

func TestRelayFromAHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	b, done, gate := dialled(t), make(chan error, 1), make(chan struct{})
	var calls atomic.Int32
	kept := make(chan string, 1)
	s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
		calls.Add(1)
		line, _ := c.Reader().Next(netpoll.FrameSize(c))
		_, _ = c.Writer().WriteString("ok\n")
		netpoll.Relay(c, b.c, func(err error) { done <- err })
		<-gate
		kept <- string(line)
		return c.Reader().Release()
	}, testkit.ByLine, netpoll.WithMaxMessageSize(64))
	client := testkit.DialNet(t, s.Addr)

	testkit.Send(t, client, "connect\nsecond line\nand half a")
	testkit.Expect(t, b.peer, "second line\nand half a")
	testkit.Send(t, client, "overwrites a freed block")
	testkit.Expect(t, b.peer, "overwrites a freed block")
	close(gate)
	assert.Equal(t, "connect\n", testkit.Await(t, kept))

	long := string(make([]byte, 1000)) + "\n" // past the message limit, which no longer applies
	testkit.Send(t, client, long)
	testkit.CloseWrite(t, client)
	testkit.ExpectRest(t, b.peer, []byte(long))
	require.NoError(t, b.peer.Close())
	testkit.ExpectRest(t, client, []byte("ok\n"))
	require.NoError(t, testkit.Await(t, done))
	assert.EqualValues(t, 1, calls.Load())
}

func TestRelayFromTheFirstCallbacks(t *testing.T) {
	for _, from := range []string{"OnPrepare", "OnConnect", "OnConnect that waits"} {
		t.Run(from, func(t *testing.T) {
			testkit.CheckLeaks(t)
			b, done, ended := dialled(t), make(chan error, 1), make(chan struct{})
			relay := func(c netpoll.Connection) context.Context {
				netpoll.Relay(c, b.c, func(err error) { done <- err; close(ended) })
				if from == "OnConnect that waits" {
					<-ended
				}
				return context.Background()
			}
			option := netpoll.WithOnConnect(func(_ context.Context, c netpoll.Connection) context.Context { return relay(c) })
			if from == "OnPrepare" {
				option = netpoll.WithOnPrepare(relay)
			}
			client := testkit.DialNet(t, testkit.Serve(t, testkit.Echo, option).Addr)
			testkit.Send(t, b.peer, "banner")
			testkit.Expect(t, client, "banner")
			testkit.Send(t, client, "request")
			testkit.CloseWrite(t, client)
			testkit.ExpectRest(t, b.peer, []byte("request"))
			testkit.Send(t, b.peer, "reply")
			require.NoError(t, b.peer.Close())
			testkit.ExpectRest(t, client, []byte("reply"))
			require.NoError(t, testkit.Await(t, done))
		})
	}
}

func TestCallsDuringARelay(t *testing.T) {
	testkit.CheckLeaks(t)
	events := make(chan string, 2)
	a := served(t, netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { events <- "disconnect" }))
	require.NoError(t, a.c.AddCloseCallback(func(netpoll.Connection) error { events <- "close"; return nil }))
	p := join(t, a, dialled(t))

	assert.ErrorIs(t, testkit.Await(t, testkit.GoRead(a.c)), netpoll.ErrConcurrentAccess)
	_, err := a.c.Reader().Next(1)
	assert.ErrorContains(t, err, "relayed")
	_, err = io.Copy(dialled(t).c, a.c)
	assert.ErrorContains(t, err, "relayed")

	testkit.Send(t, a.c, "written ")
	require.NoError(t, netpoll.Send(a.c, []byte("sent")))
	testkit.Expect(t, a.peer, "written sent")
	p.ping(t)
	p.finish(t)
	assert.Equal(t, "disconnect", testkit.Await(t, events))
	assert.Equal(t, "close", testkit.Await(t, events))
}

// A mock is a Connection that is not this package's.
type mock struct {
	netpoll.Connection
	closed bool
}

func (m *mock) Close() error { m.closed = true; return nil }

func TestRefusalClosesBothAndTellsDone(t *testing.T) {
	refused := func(t *testing.T, a, b netpoll.Connection) error {
		done := make(chan error) // unbuffered, so done must not run on this goroutine
		netpoll.Relay(a, b, func(err error) { done <- err })
		return testkit.Await(t, done)
	}
	for name, tc := range map[string]struct {
		bad  func(t *testing.T, good netpoll.Connection) netpoll.Connection
		want string
	}{
		"nil":    {func(*testing.T, netpoll.Connection) netpoll.Connection { return nil }, "nil connection"},
		"itself": {func(_ *testing.T, good netpoll.Connection) netpoll.Connection { return good }, "to itself"},
		"mock": {func(t *testing.T, _ netpoll.Connection) netpoll.Connection {
			m := new(mock)
			t.Cleanup(func() { assert.True(t, m.closed) })
			return m
		}, "does not support"},
		"closed": {func(t *testing.T, _ netpoll.Connection) netpoll.Connection {
			c := dialled(t).c
			require.NoError(t, c.Close())
			return c
		}, "has been closed"},
		"packets": {func(t *testing.T, _ netpoll.Connection) netpoll.Connection {
			c, _ := testkit.UnixgramPair(t)
			return c
		}, "packet socket"},
		"being read": {func(t *testing.T, _ netpoll.Connection) netpoll.Connection {
			s := dialled(t)
			testkit.Send(t, s.peer, "x")
			entered, release := make(chan struct{}), make(chan struct{})
			t.Cleanup(func() { close(release) })
			go s.c.(*netpoll.TCPConnection).WriteTo(testkit.WriterFunc(func([]byte) (int, error) { //nolint:errcheck // it fails
				close(entered)
				<-release
				return 0, net.ErrClosed
			}))
			testkit.Await(t, entered)
			return s.c
		}, "concurrent"},
		"relayed": {func(t *testing.T, _ netpoll.Connection) netpoll.Connection {
			p := join(t, dialled(t), dialled(t))
			t.Cleanup(func() { p.ping(t); p.finish(t) })
			return p.a.c
		}, "relayed"},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			first, second := dialled(t), dialled(t)
			assert.ErrorContains(t, refused(t, first.c, tc.bad(t, first.c)), tc.want)
			assert.ErrorContains(t, refused(t, tc.bad(t, second.c), second.c), tc.want)
			for _, s := range []side{first, second} {
				assert.ErrorContains(t, netpoll.CloseCause(s.c), tc.want)
				expectReset(t, s.peer, nil)
			}
		})
	}
}

func TestStartTLSOnARelayedConnectionFails(t *testing.T) {
	testkit.CheckLeaks(t)
	_, client := testkit.TLSConfigs(t)
	p := join(t, served(t), dialled(t))
	require.ErrorContains(t, netpoll.StartTLS(testkit.Context(t), p.b.c, client), "relayed")
	require.ErrorContains(t, p.result(t), "relayed")
	expectReset(t, p.b.peer, nil)
}

func TestDoneMayPanicOrExit(t *testing.T) {
	testkit.CheckLeaks(t)
	logs := testkit.CaptureLogs(t)
	for _, done := range []func(error){func(error) { panic(errors.New("in done")) }, func(error) { runtime.Goexit() }} {
		a := served(t) // its cleanup checks that Shutdown does not wait for ever
		netpoll.Relay(a.c, dialled(t).c, done)
		require.NoError(t, a.c.Close())
	}
	logs.Await(t, "in done")
	netpoll.Relay(nil, nil, func(error) { panic("after a refusal") })
	logs.Await(t, "after a refusal")
}
