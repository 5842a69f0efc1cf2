package memory

import (
	"context"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestSleepingHandlerFacingAGibibyte(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		gate, open := testkit.Gate(t)
		defer open()
		s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
			<-gate
			return testkit.ConsumeAll(ctx, c)
		})
		c, peer := s.Connect(t)
		chunk, before := make([]byte, miB), testkit.LiveHeap()
		sent := testkit.Go(func() (err error) {
			for n := 0; n < giB && err == nil; n += len(chunk) {
				_, err = peer.Write(chunk)
			}
			return err
		})
		testkit.AwaitBuffered(t, c, miB)
		time.Sleep(10 * testkit.Moment)
		testkit.Quiet(t, sent, "end of sending")
		require.Less(t, testkit.LiveHeap()-before, int64(4*miB))
		testkit.Reset(t, peer)
	})
}

// growingReads are the ways to wait for a newline that could cost time or
// memory quadratic in the input.
var growingReads = map[string]func(netpoll.Reader) error{
	"Until": func(r netpoll.Reader) error { _, err := r.Until('\n'); return err },
	"Peek": func(r netpoll.Reader) error {
		for n := 1; ; n = max(n+1, r.Len()) {
			if p, err := r.Peek(n); err != nil || p[n-1] == '\n' {
				return err
			}
		}
	},
}

// trickle sends count pieces, each once the one before has been read.
func trickle(t *testing.T, c netpoll.Connection, peer net.Conn, count int, piece []byte) {
	t.Helper()
	for i := 0; i < count; i++ {
		want := c.Reader().Len() + len(piece)
		testkit.Send(t, peer, piece)
		testkit.AwaitBuffered(t, c, want)
	}
}

func TestGrowingReadsTakeLinearMemory(t *testing.T) {
	const pieces, piece = 128, 16 * kiB
	for name, read := range growingReads {
		read := read
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := testkit.Pair(t, "tcp")
			require.Less(t, testkit.AllocatedBy(func() {
				done := testkit.Go(func() error { return read(c.Reader()) })
				trickle(t, c, peer, pieces, make([]byte, piece))
				testkit.Send(t, peer, "\n")
				require.NoError(t, testkit.Await(t, done))
			}), int64(16*pieces*piece)) // a copy for each piece would be 64 times the input
		})
	}
}

func TestIdleConnectionHoldsNoBuffer(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		data := make([]byte, 32*miB)
		defer runtime.KeepAlive(data)
		before := testkit.LiveHeap()
		for size, clients := range map[int]int{32 * miB: 1, 64 * kiB: 40} {
			size := size
			s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
				assert.NoError(t, testkit.ReplyWith(c, size))
				return testkit.FlushBytes(c, []byte("!")) // on Windows, package net keeps the last slice written
			})
			for i := 0; i < clients; i++ {
				peer := testkit.DialNet(t, s.Addr)
				testkit.Send(t, peer, data[:size])
				_, err := io.CopyN(io.Discard, peer, int64(size)+1)
				require.NoError(t, err)
			}
		}
		testkit.Eventually(t, func() bool { return testkit.LiveHeap()-before < miB }, "the blocks to be collected")
	})
}
