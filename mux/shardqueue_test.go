package mux_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func message(s string) mux.WriterGetter {
	return func() (netpoll.Writer, bool) {
		buf := netpoll.NewLinkBuffer()
		_, _ = buf.WriteString(s)
		return buf, false
	}
}

// closeWithConnection closes q from conn's close callback, as Kitex's client does.
func closeWithConnection(t *testing.T, conn netpoll.Connection, q *mux.ShardQueue) <-chan error {
	done := make(chan error, 1)
	require.NoError(t, conn.AddCloseCallback(func(netpoll.Connection) error {
		done <- q.Close()
		return nil
	}))
	return done
}

func readAll(t *testing.T, r io.Reader) string {
	t.Helper()
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(got)
}

// A foreignConn is a Connection from another implementation. Calling any method
// that it does not define, IsActive included, panics.
type foreignConn struct {
	netpoll.Connection
	w       foreignWriter
	onClose func()
}

func (c *foreignConn) Writer() netpoll.Writer { return &c.w }
func (c *foreignConn) Close() error           { c.onClose(); return nil }

type foreignWriter struct {
	netpoll.Writer
	appendErr, flushErr error
	appended            int
	batches             chan int // if set, receives the size of each flushed batch
}

func (w *foreignWriter) Append(netpoll.Writer) error {
	w.appended++
	return w.appendErr
}

func (w *foreignWriter) Flush() error {
	if w.batches != nil {
		w.batches <- w.appended
	}
	w.appended = 0
	return w.flushErr
}

func TestShardSizeIsPositive(t *testing.T) {
	assert.Positive(t, mux.ShardSize)
}

func TestMessagesArriveWholeAndInOrder(t *testing.T) {
	const senders, each = 16, 500
	conn, peer := testkit.Pair(t, "tcp")
	q := mux.NewShardQueue(mux.ShardSize, conn)
	line := func(sender, i int) string {
		return fmt.Sprintf("%d %d %s\n", sender, i, strings.Repeat("x", i*i%9000))
	}
	for s := 0; s < senders; s++ {
		go func(s int) {
			for i := 0; i < each; i++ {
				q.Add(message(line(s, i)))
			}
		}(s)
	}

	var next [senders]int
	in := bufio.NewReader(peer)
	for n := 0; n < senders*each; n++ {
		got, err := in.ReadString('\n')
		require.NoError(t, err)
		var s int
		_, err = fmt.Sscan(got, &s)
		require.NoError(t, err)
		require.Equal(t, line(s, next[s]), got)
		next[s]++
	}
	require.NoError(t, testkit.Await(t, testkit.Go(q.Close)))
}

func TestCloseSendsWhatWasQueued(t *testing.T) {
	conn, peer := testkit.Pair(t, "tcp")
	q := mux.NewShardQueue(1, conn)
	large := strings.Repeat("0123456789abcdef", 1<<20) // more than the socket buffers hold
	q.Add(message(large), func() (netpoll.Writer, bool) { return nil, true }, message("last"))

	go func() {
		defer conn.Close()
		assert.NoError(t, q.Close())
		assert.Error(t, q.Close(), "second Close")
		q.Add(message("too late"))
		_, err := conn.Write([]byte(", still open"))
		assert.NoError(t, err)
	}()
	testkit.Expect(t, peer, large+"last, still open")
	assert.Empty(t, readAll(t, peer))
}

func TestEveryAddBeforeCloseIsSent(t *testing.T) {
	for round := 0; round < 200; round++ {
		q := mux.NewShardQueue(1, &foreignConn{})
		var added, called atomic.Int64
		var adders sync.WaitGroup
		for i := 0; i < 4; i++ {
			adders.Add(1)
			go func() {
				defer adders.Done()
				for j := 0; j < 50; j++ {
					q.Add(func() (netpoll.Writer, bool) { called.Add(1); return nil, true })
					added.Add(1)
					runtime.Gosched()
				}
			}()
		}
		for added.Load() < int64(round) {
			runtime.Gosched()
		}
		before := added.Load()
		require.NoError(t, testkit.Await(t, testkit.Go(q.Close)))
		atClose := called.Load()
		adders.Wait()
		require.GreaterOrEqual(t, atClose, before)
		require.Equal(t, atClose, called.Load(), "a getter ran after Close returned")
	}
}

func TestMessagesAddedDuringAFlushShareTheNext(t *testing.T) {
	conn := &foreignConn{w: foreignWriter{batches: make(chan int)}}
	q := mux.NewShardQueue(1, conn)
	taken := make(chan struct{})
	q.Add(func() (netpoll.Writer, bool) { close(taken); return nil, false })
	testkit.Await(t, taken)
	for i := 0; i < 1500; i++ { // the first Flush blocks meanwhile, and Add must not
		q.Add(message("x"))
	}
	assert.Equal(t, 1, testkit.Await(t, conn.w.batches))
	assert.Equal(t, 1024, testkit.Await(t, conn.w.batches), "the most that share a Flush")
	assert.Equal(t, 1500-1024, testkit.Await(t, conn.w.batches))
	assert.NoError(t, testkit.Await(t, testkit.Go(q.Close)))
}

func TestRunnableSendersShareFlushes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const senders, rounds = 64, 20
	conn := &foreignConn{w: foreignWriter{batches: make(chan int, senders)}}
	q := mux.NewShardQueue(1, conn)
	flushes := 0
	for round := 0; round < rounds; round++ {
		for i := 0; i < senders; i++ {
			go q.Add(message("x"))
		}
		for sent := 0; sent < senders; flushes++ {
			sent += testkit.Await(t, conn.w.batches)
		}
	}
	assert.Less(t, flushes, senders*rounds/8)
}

func TestQueueingDoesNotAllocate(t *testing.T) {
	conn := &foreignConn{w: foreignWriter{batches: make(chan int)}}
	q := mux.NewShardQueue(1, conn)
	get := func() (netpoll.Writer, bool) { return nil, false }
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		q.Add(get)
		<-conn.w.batches
	}))
}

func TestIdleQueueHoldsNoGoroutine(t *testing.T) {
	testkit.CheckLeaks(t)
	conn := &foreignConn{w: foreignWriter{batches: make(chan int)}}
	mux.NewShardQueue(1, conn).Add(message("x")) // never closed
	assert.Equal(t, 1, testkit.Await(t, conn.w.batches))
}

func TestFailureClosesTheConnection(t *testing.T) {
	broken := errors.New("broken")
	for name, tc := range map[string]struct {
		w   foreignWriter
		get mux.WriterGetter
	}{
		"Append fails": {foreignWriter{appendErr: broken}, message("x")},
		"Flush fails":  {foreignWriter{flushErr: broken}, message("x")},
		"getter exits": {get: func() (netpoll.Writer, bool) { runtime.Goexit(); return nil, true }},
	} {
		t.Run(name, func(t *testing.T) {
			conn := &foreignConn{w: tc.w}
			q := mux.NewShardQueue(1, conn)
			dropped := func() (netpoll.Writer, bool) {
				t.Error("a getter ran after the failure")
				return message("x")()
			}
			closed := make(chan error, 1)
			conn.onClose = func() { // on the queue's own worker
				q.Add(dropped)
				closed <- q.Close()
			}
			q.Add(func() (netpoll.Writer, bool) {
				q.Add(dropped)
				return tc.get()
			})
			assert.NoError(t, testkit.Await(t, closed))
		})
	}
}

func TestPanickingGetterClosesOnlyItsConnection(t *testing.T) {
	log := testkit.CaptureLogs(t)
	conn, peer := testkit.Pair(t, "tcp")
	other, otherPeer := testkit.Pair(t, "tcp")

	q := mux.NewShardQueue(1, conn)
	closed := closeWithConnection(t, conn, q)
	q.Add(func() (netpoll.Writer, bool) { panic("bad getter") })
	require.NoError(t, testkit.Await(t, closed))
	testkit.ExpectClosed(t, peer)
	assert.Contains(t, log.String(), "bad getter")
	assert.Contains(t, log.String(), "shardqueue_test.go")

	q = mux.NewShardQueue(1, other)
	q.Add(message("unharmed"))
	require.NoError(t, testkit.Await(t, testkit.Go(q.Close)))
	require.NoError(t, other.Close())
	assert.Equal(t, "unharmed", readAll(t, otherPeer))
}

func TestCloseFromCloseCallbackDuringBlockedFlush(t *testing.T) {
	for name, tc := range map[string]struct {
		reset   bool
		handler netpoll.OnRequest
	}{
		"local close":          {},
		"reset":                {reset: true},
		"reset with a handler": {reset: true, handler: testkit.Echo},
	} {
		t.Run(name, func(t *testing.T) {
			conn, peer := testkit.Pair(t, "tcp")
			require.NoError(t, conn.SetOnRequest(tc.handler))
			q := mux.NewShardQueue(1, conn)
			closed := closeWithConnection(t, conn, q)
			q.Add(message(strings.Repeat("x", 64<<20)))
			_, err := peer.Read(make([]byte, 1)) // the Flush has begun
			require.NoError(t, err)

			if tc.reset {
				testkit.Reset(t, peer)
			} else {
				assert.NoError(t, testkit.Await(t, testkit.Go(conn.Close)))
			}
			assert.NoError(t, testkit.Await(t, closed))
		})
	}
}

func TestRepliesReachAHalfClosedPeer(t *testing.T) {
	conn, peer := testkit.Pair(t, "tcp")
	testkit.CloseWrite(t, peer)
	_, err := conn.Reader().Next(1)
	require.ErrorIs(t, err, netpoll.ErrEOF)
	require.False(t, conn.IsActive())

	q := mux.NewShardQueue(1, conn)
	q.Add(message("reply"))
	require.NoError(t, testkit.Await(t, testkit.Go(q.Close)))
	require.NoError(t, conn.Close())
	assert.Equal(t, "reply", readAll(t, peer))
}

func TestQueuedRepliesDelayTeardown(t *testing.T) {
	for _, end := range []string{"half-close", "Shutdown"} {
		t.Run(end, func(t *testing.T) {
			testkit.CheckLeaks(t)
			queued, ready, tornDown := make(chan struct{}), make(chan struct{}), make(chan struct{})
			server := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
				defer close(queued)
				_ = c.AddCloseCallback(func(netpoll.Connection) error { close(tornDown); return nil })
				mux.NewShardQueue(1, c).Add(func() (netpoll.Writer, bool) {
					<-ready
					return message("reply")()
				})
				return c.Reader().Skip(1)
			})
			client := testkit.DialNet(t, server.Addr)
			testkit.Send(t, client, "?")
			testkit.Await(t, queued)
			if end == "Shutdown" {
				ctx := testkit.Context(t)
				stopped := testkit.Go(func() error { return server.Shutdown(ctx) })
				defer func() { assert.NoError(t, testkit.Await(t, stopped)) }()
			} else {
				testkit.CloseWrite(t, client)
			}

			testkit.Quiet(t, tornDown, "teardown with a reply queued")
			close(ready)
			assert.Equal(t, "reply", readAll(t, client))
		})
	}
}

func TestWorkerStartsOnTheRunner(t *testing.T) {
	testkit.Isolate(t, func() {
		contexts := make(chan context.Context, 1)
		netpoll.SetRunner(func(ctx context.Context, f func()) {
			contexts <- ctx
			go f()
		})
		q := mux.NewShardQueue(1, &foreignConn{})
		q.Add(message("x"))
		assert.Nil(t, testkit.Await(t, contexts))
		assert.NoError(t, testkit.Await(t, testkit.Go(q.Close)))
	})
}

// BenchmarkGoroutinePerMessage replies to bursts of requests as a multiplexing server does.
func BenchmarkGoroutinePerMessage(b *testing.B) {
	const burst = 64
	conn := &foreignConn{w: foreignWriter{batches: make(chan int, burst)}}
	q := mux.NewShardQueue(mux.ShardSize, conn)
	reply := func() { q.Add(func() (netpoll.Writer, bool) { return nil, false }) }
	flushes := 0
	b.ReportAllocs()
	for left := b.N; left > 0; left -= burst {
		n := min(left, burst)
		for i := 0; i < n; i++ {
			go reply()
		}
		for ; n > 0; flushes++ {
			n -= <-conn.w.batches
		}
	}
	b.ReportMetric(float64(b.N)/float64(flushes), "msgs/flush")
}
