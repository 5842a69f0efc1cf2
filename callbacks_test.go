package netpoll_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// A diary records callbacks in the order in which they ran.
type diary chan string

func newDiary() diary { return make(diary, 1024) }

func (d diary) expect(t *testing.T, entries ...string) {
	t.Helper()
	for _, want := range entries {
		require.Equal(t, want, testkit.Await(t, d))
	}
}

func (d diary) quiet(t *testing.T) {
	t.Helper()
	testkit.Quiet(t, d, "callback")
}

func (d diary) onClose(entry string) netpoll.CloseCallback {
	return func(netpoll.Connection) error {
		d <- entry
		return errors.New("ignored")
	}
}

// closes records "closed" at the teardown of each connection.
func (d diary) closes() netpoll.Option {
	return netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		_ = c.AddCloseCallback(d.onClose("closed"))
		return nil
	})
}

func (d diary) onDisconnect(_ context.Context, c netpoll.Connection) {
	if c.IsActive() {
		d <- "disconnect, yet active"
	}
	d <- "disconnect"
}

// onByte consumes and records one byte a call.
func (d diary) onByte(_ context.Context, c netpoll.Connection) error {
	text, _ := c.Reader().ReadString(1)
	d <- text
	return errors.New("ignored")
}

// onByteThen is onByte that goes on to wait for release.
func (d diary) onByteThen(release <-chan struct{}) netpoll.OnRequest {
	return func(ctx context.Context, c netpoll.Connection) error {
		defer func() { <-release }()
		return d.onByte(ctx, c)
	}
}

// latch returns a channel for callbacks to wait on. It opens by itself if the test fails first.
func latch(t *testing.T) (opened <-chan struct{}, open func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*testkit.Hang)
	t.Cleanup(cancel)
	return ctx.Done(), cancel
}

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
		netpoll.WithReadTimeout(testkit.Hang), netpoll.WithReadTimeout(briefly),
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
	released, release := latch(t)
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
	c, peer := checkedPair(t)
	d := newDiary()
	require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
	require.NoError(t, c.AddCloseCallback(func(netpoll.Connection) error {
		testkit.Quiet(t, goRead(peer), "FIN before the close callbacks")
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
	released, release := latch(t)
	c, peer := servedPair(t, testkit.Listen(t, "tcp"), d.onByteThen(released), netpoll.WithOnDisconnect(d.onDisconnect))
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
		c, peer := checkedPair(t)
		d := newDiary()
		require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
		require.NoError(t, peer.Close())
		awaitInactive(t, c)
		d.quiet(t)
		require.NoError(t, c.Close())
		d.expect(t, "closed")
	})
	t.Run("OnConnect alone", func(t *testing.T) {
		d := newDiary()
		_, peer := checkedPair(t, d.closes(),
			netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context { d <- "connect"; return ctx }))
		require.NoError(t, peer.Close())
		d.expect(t, "connect", "closed")
	})
}

func TestSetOnRequestStartsAndReplaces(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "ab")
		awaitLen(t, c, 2)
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
