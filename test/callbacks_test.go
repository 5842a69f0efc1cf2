package test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

type stageKey struct{}

func TestCallbacksRunInOrderAndPassTheContextOn(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		d := newDiary()
		note := func(ctx context.Context, stage string) context.Context {
			d <- stage + " after " + ctx.Value(stageKey{}).(string)
			return context.WithValue(ctx, stageKey{}, stage)
		}
		server := testkit.ServeOn(t, testkit.Listen(t, network),
			func(ctx context.Context, c netpoll.Connection) error {
				note(ctx, "request")
				return c.Reader().Skip(1)
			},
			netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
				assert.NoError(t, errors.Join(c.AddCloseCallback(d.onClose("added first")),
					c.AddCloseCallback(nil), c.AddCloseCallback(d.onClose("added last"))))
				return context.WithValue(context.Background(), stageKey{}, "prepare")
			}),
			netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { return note(ctx, "connect") }),
			netpoll.WithOnDisconnect(func(ctx context.Context, _ netpoll.Connection) { note(ctx, "disconnect") }))

		peer := testkit.DialNet(t, server.Addr)
		d.expect(t, "connect after prepare")
		testkit.Send(t, peer, "x")
		d.expect(t, "request after connect")
		require.NoError(t, peer.Close())
		d.expect(t, "disconnect after connect", "added last", "added first")
		d.quiet(t)
	})
}

func TestOnPrepareSeesTimeoutsButNoInput(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := testkit.Listen(t, "tcp")
	testkit.Send(t, testkit.DialNet(t, ln.Addr()), "x")
	result := make(chan error, 1)
	testkit.ServeOn(t, ln,
		func(ctx context.Context, c netpoll.Connection) error {
			assert.Equal(t, context.Background(), ctx, "nil from OnPrepare")
			result <- c.Reader().Skip(2)
			return c.Close()
		},
		netpoll.WithReadTimeout(testkit.Hang), netpoll.WithReadTimeout(testkit.Briefly),
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			assert.Zero(t, c.Reader().Len())
			return nil
		}))
	assert.ErrorIs(t, testkit.Await(t, result), netpoll.ErrReadTimeout)
}

func TestOnPrepareMayRefuse(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	server := testkit.Serve(t, d.onByte, netpoll.WithOnDisconnect(d.onDisconnect),
		netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { d <- "connect"; return ctx }),
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			assert.NoError(t, errors.Join(c.AddCloseCallback(d.onClose("closed")), c.Close()))
			return nil
		}))
	testkit.ExpectClosed(t, testkit.DialNet(t, server.Addr))
	d.expect(t, "closed")
	d.quiet(t)
}

func TestOnConnectMayTalkAndHoldsBackTheRest(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	released, release := testkit.Gate(t)
	server := testkit.Serve(t, d.onByte, d.closes(), netpoll.WithOnDisconnect(d.onDisconnect),
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			_, _ = c.Write([]byte("hello"))
			_ = d.onByte(ctx, c)
			<-released
			return nil
		}))
	peer := testkit.DialNet(t, server.Addr)
	testkit.Expect(t, peer, "hello")
	testkit.Send(t, peer, "ab")
	require.NoError(t, peer.Close())
	d.expect(t, "a")
	d.quiet(t)

	release()
	assert.ElementsMatch(t, []string{"b", "disconnect"}, []string{testkit.Await(t, d), testkit.Await(t, d)})
	d.expect(t, "closed")
}

func TestOnRequestRunsOneCallAtATime(t *testing.T) {
	testkit.CheckLeaks(t)
	var running atomic.Int32
	server := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
		assert.EqualValues(t, 1, running.Add(1))
		defer running.Add(-1)
		b, _ := c.Reader().ReadByte()
		_, err := c.Write([]byte{b})
		return err
	})
	peer, data := testkit.DialNet(t, server.Addr), testkit.Pattern(1000)
	for i := range data {
		testkit.Send(t, peer, data[i:i+1])
	}
	testkit.Expect(t, peer, data)
}

func TestTeardownRunsInsideCloseWhenNoHandlerRuns(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	d := newDiary()
	require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
	require.NoError(t, c.AddCloseCallback(func(netpoll.Connection) error {
		testkit.Quiet(t, testkit.GoRead(peer), "FIN before the close callbacks")
		return nil
	}))
	require.NoError(t, c.Close())
	require.Len(t, d, 1)

	require.NoError(t, c.AddCloseCallback(d.onClose("too late")))
	require.NoError(t, c.Close())
	assert.Len(t, d, 1)
	testkit.ExpectClosed(t, peer)
}

func TestTeardownAfterCloseWaitsForTheHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	released, release := testkit.Gate(t)
	c, peer := testkit.ServedPair(t, testkit.Listen(t, "tcp"), d.onByteThen(released), netpoll.WithOnDisconnect(d.onDisconnect))
	require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
	testkit.Send(t, peer, "a")
	d.expect(t, "a")

	require.NoError(t, c.Close())
	assert.False(t, c.IsActive())
	d.quiet(t)
	release()
	d.expect(t, "closed") // and no OnDisconnect
	testkit.ExpectClosed(t, peer)
	assert.Empty(t, d)
}

func TestTeardownAfterPeerCloseNeedsAHandlerOrClose(t *testing.T) {
	t.Run("no handler", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		d := newDiary()
		require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
		require.NoError(t, peer.Close())
		testkit.AwaitInactive(t, c)
		d.quiet(t)
		require.NoError(t, c.Close())
		d.expect(t, "closed")
	})
	t.Run("OnConnect alone", func(t *testing.T) {
		d := newDiary()
		_, peer := testkit.CheckedPair(t, d.closes(),
			netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { d <- "connect"; return ctx }))
		require.NoError(t, peer.Close())
		d.expect(t, "connect", "closed")
	})
}

func TestSetOnRequestStartsAndReplaces(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "ab")
		testkit.AwaitLen(t, c, 2)
		d := newDiary()
		require.NoError(t, c.SetOnRequest(func(ctx context.Context, c netpoll.Connection) error {
			assert.Equal(t, context.Background(), ctx)
			return errors.Join(c.SetOnRequest(testkit.Echo), c.SetOnRequest(nil), d.onByte(ctx, c))
		}))
		d.expect(t, "a")
		testkit.Expect(t, peer, "b")
	})
}

func TestSetOnConnectInsideOnPrepare(t *testing.T) {
	testkit.CheckLeaks(t)
	server := testkit.Serve(t, nil, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		assert.NoError(t, c.(interface{ SetOnConnect(netpoll.OnConnect) error }).SetOnConnect(
			func(ctx context.Context, c netpoll.Connection) context.Context {
				_, _ = c.Write([]byte("hello"))
				_ = c.Close()
				return ctx
			}))
		return nil
	}))
	peer := testkit.DialNet(t, server.Addr)
	testkit.Expect(t, peer, "hello")
	testkit.ExpectClosed(t, peer)
}

func TestHandlerSetInOnConnectGetsTheFirstRequest(t *testing.T) {
	testkit.CheckLeaks(t)
	for _, original := range []netpoll.OnRequest{nil, testkit.ConsumeAll} {
		s := testkit.Serve(t, original, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			_, err := c.Reader().Peek(1) // the request is here before its handler
			assert.NoError(t, err)
			assert.NoError(t, c.SetOnRequest(testkit.Echo))
			return ctx
		}))
		testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "first")
	}
}

func TestCallbackOrderOnShortConnections(t *testing.T) {
	testkit.CheckLeaks(t)
	var mu sync.Mutex
	traces := map[netpoll.Connection]string{}
	note := func(c netpoll.Connection, event string) {
		mu.Lock()
		defer mu.Unlock()
		traces[c] += event + " "
	}
	// The pause gives a callback that is out of turn the time to show.
	span := func(c netpoll.Connection, name string) {
		note(c, "+"+name)
		time.Sleep(100 * time.Microsecond)
		note(c, "-"+name)
	}
	closed := make(chan struct{}, 2)
	s := testkit.Serve(t,
		func(ctx context.Context, c netpoll.Connection) error {
			span(c, "request")
			return testkit.ConsumeAll(ctx, c)
		},
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			_ = c.AddCloseCallback(func(c netpoll.Connection) error {
				note(c, "close")
				closed <- struct{}{}
				return nil
			})
			span(c, "prepare")
			return context.Background()
		}),
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			span(c, "connect")
			return ctx
		}),
		netpoll.WithOnDisconnect(func(_ context.Context, c netpoll.Connection) { span(c, "disconnect") }))

	const clients = 60
	for i := 0; i < clients; i++ {
		sendAndHangUp(t, testkit.DialNet(t, s.Addr), make([]byte, i%2))
		testkit.Await(t, closed)
	}
	require.NoError(t, s.Shutdown(testkit.Context(t)))

	require.Len(t, traces, clients)
	requests := 0
	for _, trace := range traces {
		require.Regexp(t, `^\+prepare -prepare \+connect -connect (.request )*\+disconnect (.request )*-disconnect (.request )*close $`, trace)
		requests += strings.Count(trace, "-request")
	}
	require.Equal(t, clients/2, requests)
}

func TestHandlerThatConsumesNothingWaitsForMore(t *testing.T) {
	testkit.CheckLeaks(t)
	var calls atomic.Int64
	seen := make(chan int, 2)
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		if calls.Add(1) <= int64(cap(seen)) {
			seen <- c.Reader().Len()
		}
		return nil
	})
	_, peer := s.Connect(t)
	for n := 1; n <= cap(seen); n++ {
		testkit.Send(t, peer, "x")
		require.Equal(t, n, testkit.Await(t, seen))
		time.Sleep(testkit.Moment)
		require.EqualValues(t, n, calls.Load())
	}
}
