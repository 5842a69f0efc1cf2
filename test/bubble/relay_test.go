//go:build go1.25

package bubble

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// relayQuiet is the silence after which Shutdown ends a pair, as does a half-close that cannot be passed on.
const relayQuiet = 500 * time.Millisecond

// relayedPipes relays two pipes from an OnConnect that waits for the end. The first has joined the loop.
func relayedPipes(t *testing.T, options ...netpoll.Option) (loop netpoll.EventLoop, a, b net.Conn, done <-chan error) {
	backend, b := pipe(t)
	ended := make(chan error, 1)
	loop, err := netpoll.NewEventLoop(nil, append(options, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
		result := make(chan error)
		netpoll.Relay(c, backend, func(err error) { result <- err })
		ended <- <-result
		return ctx
	}))...)
	require.NoError(t, err)
	_, a = pipe(t, netpoll.WithEventLoop(loop))
	synctest.Wait()
	return loop, a, b, ended
}

// converse sends a byte after each pause, three times one way and three times the other.
func converse(t *testing.T, a, b net.Conn, pause time.Duration) {
	for _, ends := range [][2]net.Conn{{a, b}, {a, b}, {a, b}, {b, a}, {b, a}, {b, a}} {
		time.Sleep(pause)
		testkit.Send(t, ends[0], "x")
		testkit.Expect(t, ends[1], "x")
	}
}

func TestRelayIsIdleOnlyWhenSilentBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b, done := relayedPipes(t, netpoll.WithMaxIdleTime(limit))
		converse(t, a, b, limit-1)
		start := time.Now()
		assert.ErrorIs(t, <-done, netpoll.ErrMaxIdleTime)
		assert.Equal(t, limit, time.Since(start))
	})
}

func TestShutdownWaitsUntilARelayIsSilent(t *testing.T) {
	inBubble(t, "busy", func(t *testing.T) {
		loop, a, b, done := relayedPipes(t)
		stopped := testkit.Go(func() error { return loop.Shutdown(context.Background()) })
		converse(t, a, b, relayQuiet-1)
		start := time.Now()
		assert.NoError(t, <-stopped)
		assert.Equal(t, relayQuiet, time.Since(start))
		assert.ErrorIs(t, <-done, netpoll.ErrShutdown)
	})
	inBubble(t, "long silent", func(t *testing.T) {
		loop, a, b, done := relayedPipes(t)
		converse(t, a, b, 0)
		time.Sleep(relayQuiet)
		start := time.Now()
		assert.NoError(t, loop.Shutdown(context.Background()))
		assert.Zero(t, time.Since(start))
		assert.ErrorIs(t, <-done, netpoll.ErrShutdown)
	})
}

// A halfPipe reads and writes through two pipes, so that its peer can end one direction.
type halfPipe struct {
	net.Conn
	input io.Reader
}

func (p halfPipe) Read(b []byte) (int, error) { return p.input.Read(b) }

func TestRelayClosesASideThatCannotHalfCloseOnceItIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, replies := net.Pipe()
		input, request := io.Pipe()
		client, err := netpoll.Adopt(halfPipe{ours, input})
		require.NoError(t, err)
		backend, server := pipe(t)
		done := make(chan error, 1)
		netpoll.Relay(client, backend, func(err error) { done <- err })

		require.NoError(t, request.Close())
		for i := 0; i < 3; i++ {
			time.Sleep(relayQuiet - 1)
			testkit.Send(t, server, "reply")
			testkit.Expect(t, replies, "reply")
		}
		start := time.Now()
		assert.NoError(t, <-done)
		assert.Equal(t, relayQuiet, time.Since(start))
		testkit.ExpectRest(t, server, nil)
		testkit.ExpectRest(t, replies, nil)
	})
}

// A deafPipe fails every write, and can still be read.
type deafPipe struct{ net.Conn }

func (deafPipe) Write([]byte) (int, error) { return 0, io.ErrNoProgress }

func TestRelayEndsWhenOnlyTheOutputOfASideFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, server := net.Pipe()
		backend, err := netpoll.Adopt(deafPipe{ours})
		require.NoError(t, err)
		c, client := pipe(t)
		done := make(chan error, 1)
		netpoll.Relay(c, backend, func(err error) { done <- err })

		time.Sleep(time.Minute)
		testkit.Send(t, client, "lost")
		time.Sleep(relayQuiet - 1)
		testkit.Send(t, server, "last words")
		testkit.Expect(t, client, "last words")
		assert.ErrorIs(t, <-done, io.ErrNoProgress)
	})
}
