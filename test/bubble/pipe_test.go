//go:build go1.25

package bubble

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

func TestHandlerOnAPipeNeedsNoBubble(t *testing.T) {
	testkit.CheckLeaks(t)
	c, peer := pipe(t, netpoll.WithOnRequest(shout), lines, netpoll.WithReadTimeout(testkit.Briefly))
	testkit.Send(t, peer, "hello\nunfinished")
	testkit.ExpectRest(t, peer, []byte("HELLO\n"))
	assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrReadTimeout)
}

func TestWaitSeesTheHandlerThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var frames []string // with no lock, as Wait orders the accesses
		closed := false
		c, peer := pipe(t, lines, netpoll.WithOnRequest(func(_ context.Context, c netpoll.Connection) error {
			frame, err := c.Reader().ReadString(netpoll.FrameSize(c))
			frames = append(frames, frame)
			time.Sleep(time.Minute)
			return err
		}))
		require.NoError(t, c.AddCloseCallback(func(netpoll.Connection) error { closed = true; return nil }))

		testkit.Send(t, peer, "on")
		synctest.Wait()
		assert.Empty(t, frames)
		testkit.Send(t, peer, "e\ntwo\n")
		synctest.Wait()
		assert.Equal(t, []string{"one\n"}, frames)

		require.NoError(t, peer.Close())
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		assert.Equal(t, []string{"one\n", "two\n"}, frames)
		assert.True(t, closed)
	})
}

// limit is no whole number of any unit that an alarm might round to.
const limit = 30*time.Hour + time.Nanosecond

// timeouts each block until limit has passed.
var timeouts = map[string]func(*testing.T){
	"read": func(t *testing.T) {
		c, _ := pipe(t, netpoll.WithReadTimeout(limit))
		_, err := c.Reader().Next(1)
		assert.ErrorIs(t, err, netpoll.ErrReadTimeout)
	},
	"write": func(t *testing.T) {
		c, _ := pipe(t, netpoll.WithWriteTimeout(limit))
		assert.ErrorIs(t, testkit.FlushBytes(c, []byte("unread")), netpoll.ErrWriteTimeout)
	},
	"read deadline, moved while two calls wait": func(t *testing.T) {
		c, _ := pipe(t)
		require.NoError(t, c.SetReadDeadline(time.Now().Add(2*limit)))
		first, second := testkit.GoRead(c), testkit.GoRead(c)
		synctest.Wait()
		require.NoError(t, c.SetReadDeadline(time.Now().Add(limit)))
		assert.ErrorIs(t, <-first, os.ErrDeadlineExceeded)
		assert.ErrorIs(t, <-second, os.ErrDeadlineExceeded)
	},
	"write deadline": func(t *testing.T) {
		c, _ := pipe(t)
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(limit)))
		_, err := c.Write([]byte("unread"))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	},
	"frame": func(t *testing.T) {
		c, peer := pipe(t, netpoll.WithOnRequest(shout), lines, netpoll.WithReadTimeout(limit))
		testkit.Send(t, peer, "unfinished")
		assert.Equal(t, io.EOF, <-testkit.GoRead(peer))
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrReadTimeout)
	},
	"idle, put off by a request": func(t *testing.T) {
		c, peer := pipe(t, netpoll.WithOnRequest(shout), lines, netpoll.WithMaxIdleTime(limit-time.Hour))
		time.Sleep(time.Hour)
		expectShout(t, peer)
		assert.Equal(t, io.EOF, <-testkit.GoRead(peer))
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrMaxIdleTime)
	},
	"queued output": func(t *testing.T) {
		c, _ := pipe(t, netpoll.WithWriteTimeout(limit))
		closed := make(chan struct{})
		require.NoError(t, c.AddCloseCallback(func(netpoll.Connection) error { close(closed); return nil }))
		require.NoError(t, netpoll.Send(c, []byte("unread")))
		<-closed
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrWriteTimeout)
	},
	"a heartbeat": func(t *testing.T) {
		c, peer := pipe(t)
		require.NoError(t, netpoll.SetReadIdle(c, limit, func(c netpoll.Connection) { _ = netpoll.Send(c, []byte("ping")) }))
		_, err := io.ReadFull(peer, make([]byte, len("ping")))
		assert.NoError(t, err)
	},
	"an idle relay": func(t *testing.T) {
		a, client := pipe(t, netpoll.WithMaxIdleTime(limit))
		b, backend := pipe(t)
		done := make(chan error)
		netpoll.Relay(a, b, func(err error) { done <- err })
		testkit.Send(t, client, "x")
		testkit.Expect(t, backend, "x")
		assert.ErrorIs(t, <-done, netpoll.ErrMaxIdleTime)
	},
	"handshake": func(t *testing.T) {
		ours, peer := net.Pipe()
		defer peer.Close()
		_, err := netpoll.Adopt(ours, netpoll.WithTLS(&tls.Config{ServerName: "silent"}), netpoll.WithHandshakeTimeout(limit))
		assert.ErrorIs(t, err, netpoll.ErrReadTimeout)
	},
}

func expectExactly(timeout func(*testing.T)) func(*testing.T) {
	return func(t *testing.T) {
		start := time.Now()
		timeout(t)
		assert.Equal(t, limit, time.Since(start))
	}
}

func TestTimeoutsComeExactlyOnTheBubblesClock(t *testing.T) {
	for name, timeout := range timeouts {
		inBubble(t, name, expectExactly(timeout))
		inBubble(t, name+", past the real date", func(t *testing.T) {
			time.Sleep(100 * 365 * 24 * time.Hour)
			expectExactly(timeout)(t)
		})
	}
}

func TestShutdownAndStatisticsSeeABubblesConnections(t *testing.T) {
	before := netpoll.ReadStats()
	synctest.Test(t, func(t *testing.T) {
		loop, err := netpoll.NewEventLoop(shout, lines)
		require.NoError(t, err)
		c, peer := pipe(t, netpoll.WithEventLoop(loop))
		expectShout(t, peer)
		assert.Equal(t, before.Open+1, netpoll.ReadStats().Open)
		require.NoError(t, loop.Shutdown(t.Context()))
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrShutdown)
	})
	after := netpoll.ReadStats()
	assert.Equal(t, before.BytesIn+6, after.BytesIn)
	assert.Equal(t, before.Closed.Shutdown+1, after.Closed.Shutdown)
}

func TestQueuedOutputArrivesInNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group netpoll.Group
		start := time.Now()
		first, firstPeer := pipe(t)
		second, secondPeer := pipe(t)
		require.NoError(t, errors.Join(group.Add(first), group.Add(second), netpoll.Send(first, []byte("one "))))
		group.Send([]byte("all "))
		require.NoError(t, netpoll.AfterRoom(second, 1, func() { _ = netpoll.Send(second, []byte("room")) }))
		mux.NewShardQueue(1, first).Add(func() (netpoll.Writer, bool) {
			buf := netpoll.NewLinkBuffer()
			_, _ = buf.WriteString("mux")
			return buf, false
		})
		testkit.Expect(t, firstPeer, "one all mux")
		testkit.Expect(t, secondPeer, "all room")
		assert.Zero(t, time.Since(start))
	})
}

func TestEventLoopServesAListenerInMemory(t *testing.T) {
	synctest.Test(t, expectExactly(func(t *testing.T) {
		ln, dial := testkit.MemoryListener(t)
		testkit.ServeOn(t, ln, shout, lines, netpoll.WithMaxIdleTime(limit))
		peer := dial()
		expectShout(t, peer)
		assert.Equal(t, io.EOF, <-testkit.GoRead(peer))
	}))
}

func TestFullEventLoopLetsYearsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ln, dial := testkit.MemoryListener(t)
		testkit.ServeOn(t, ln, shout, lines, netpoll.WithMaxConnections(1))
		first, second := dial(), dial()
		expectShout(t, first)
		time.Sleep(50 * 365 * 24 * time.Hour) // which would never end if Serve looked for room every so often
		require.NoError(t, first.Close())
		expectShout(t, second)
	})
}

func TestTLSRunsOverAPipe(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	today := time.Now()
	client.Time = func() time.Time { return today } // for the certificate
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		defer theirs.Close()
		loop, err := netpoll.NewEventLoop(shout, lines, netpoll.WithTLS(server))
		require.NoError(t, err)
		go func() {
			_, err := netpoll.Adopt(ours, netpoll.WithEventLoop(loop))
			assert.NoError(t, err)
		}()
		expectShout(t, tls.Client(theirs, client))
	})
}

func TestBubblesRunTogetherBesideRealTraffic(t *testing.T) {
	testkit.CheckLeaks(t)
	server := testkit.Serve(t, shout, lines, netpoll.WithMaxIdleTime(time.Hour))
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() { // t.Parallel would run only one on a single core
			t.Run("bubbles", func(t *testing.T) {
				client := testkit.Dial(t, server.Addr)
				for _, timeout := range timeouts {
					expectShout(t, client)
					synctest.Test(t, expectExactly(timeout))
				}
			})
		})
	}
	all.Wait()
}
