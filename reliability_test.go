package netpoll_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// This file holds what the tests of docs/reliability.md share.

const (
	kiB = 1 << 10
	miB = 1 << 20
	giB = 1 << 30

	// pastKernelBuffers is more than a socket takes for a peer that does not read.
	pastKernelBuffers = 16 * miB
)

// inOwnProcess runs body, with a leak check, in a child process, where it may
// change or measure the whole process. Its waiting overlaps that of other tests.
func inOwnProcess(t *testing.T, body func()) {
	t.Helper()
	t.Parallel()
	testkit.Isolate(t, func() {
		testkit.CheckLeaks(t)
		body()
	})
}

// onSomeTry repeats a trial that a loaded machine can spoil, but that a faulty
// library never passes.
func onSomeTry(t *testing.T, what string, trial func() bool) {
	t.Helper()
	testkit.Eventually(t, trial, what)
}

// newGate returns a channel for callbacks to block on, and a repeatable function that closes it.
func newGate() (gate <-chan struct{}, open func()) {
	ctx, cancel := context.WithCancel(context.Background())
	return ctx.Done(), cancel
}

// stuckOn is a handler that waits for gate, then echoes.
func stuckOn(gate <-chan struct{}) netpoll.OnRequest {
	return func(ctx context.Context, c netpoll.Connection) error {
		<-gate
		return testkit.Echo(ctx, c)
	}
}

func consumeNothing(context.Context, netpoll.Connection) error { return nil }

func consumeAll(_ context.Context, c netpoll.Connection) error {
	if err := c.Reader().Skip(c.Reader().Len()); err != nil {
		return err
	}
	return c.Reader().Release()
}

func echoOneFrame(_ context.Context, c netpoll.Connection) error {
	return replyWith(c, netpoll.FrameSize(c))
}

// replyWith echoes the next n bytes through Flush.
func replyWith(c netpoll.Connection, n int) error {
	p, err := c.Reader().Next(n)
	if err != nil {
		return err
	}
	return errors.Join(flushBytes(c, p), c.Reader().Release())
}

func flushBytes(c netpoll.Connection, p []byte) error {
	if _, err := c.Writer().WriteBinary(p); err != nil {
		return err
	}
	return c.Writer().Flush()
}

var byLine = netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")})

// A watchedServer reports each connection that it opens and closes. It owns OnPrepare.
type watchedServer struct {
	*testkit.Server
	opened chan netpoll.Connection
	causes chan error // CloseCause, as each close callback saw it
}

func serveWatched(t *testing.T, on netpoll.OnRequest, opts ...netpoll.Option) *watchedServer {
	t.Helper()
	return serveWatchedOn(t, testkit.Listen(t, "tcp"), on, opts...)
}

func serveWatchedOn(t *testing.T, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) *watchedServer {
	t.Helper()
	const most = 16 << 10
	s := &watchedServer{opened: make(chan netpoll.Connection, most), causes: make(chan error, most)}
	s.Server = testkit.ServeOn(t, ln, on, append(opts, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		_ = c.AddCloseCallback(func(c netpoll.Connection) error {
			s.causes <- netpoll.CloseCause(c)
			return nil
		})
		s.opened <- c
		return context.Background()
	}))...)
	return s
}

// connect returns both ends of a new connection.
func (s *watchedServer) connect(t *testing.T) (c netpoll.Connection, peer net.Conn) {
	t.Helper()
	peer = testkit.DialNet(t, s.Addr)
	return testkit.Await(t, s.opened), peer
}

// awaitClose waits for the next close callback.
func (s *watchedServer) awaitClose(t *testing.T) {
	t.Helper()
	require.Error(t, testkit.Await(t, s.causes), "a closed connection has a cause")
}

// beginShutdown delivers Shutdown's result. It returns once Serve has.
func beginShutdown(t *testing.T, s *testkit.Server) <-chan error {
	t.Helper()
	ctx := testkit.Context(t)
	done := testkit.Go(func() error { return s.Shutdown(ctx) })
	require.NoError(t, testkit.Await(t, s.Served))
	return done
}

func writeInBackground(w io.Writer, p []byte) <-chan error {
	return testkit.Go(func() error {
		_, err := w.Write(p)
		return err
	})
}

// writeUntilBlocked writes to a peer that does not read, and returns what the kernel took.
func writeUntilBlocked(t *testing.T, c net.Conn) (sent []byte) {
	t.Helper()
	data := testkit.Pattern(64 * kiB)
	for {
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(testkit.Moment)))
		n, err := c.Write(data)
		sent = append(sent, data[:n]...)
		if err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
		if n == 0 && len(sent) > 0 {
			return sent
		}
	}
}

// expectRest checks that r delivers want and then FIN.
func expectRest(t *testing.T, r io.Reader, want []byte) {
	t.Helper()
	var got []byte
	require.NoError(t, testkit.Await(t, testkit.Go(func() (err error) {
		got, err = io.ReadAll(r)
		return err
	})))
	testkit.SameBytes(t, want, got)
}

func awaitBuffered(t *testing.T, c netpoll.Connection, n int) {
	t.Helper()
	testkit.Eventually(t, func() bool { return c.Reader().Len() >= n }, "buffered input")
}

// liveHeap is the heap in use once the pools, which last for two collections, are gone.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// allocatedBy counts the bytes that the process allocates while f runs.
func allocatedBy(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}
