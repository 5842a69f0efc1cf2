package mux_test

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

// addOverflow adds more than the kernel takes, as aliases of memory that it returns.
func addOverflow(q *mux.ShardQueue) []byte {
	const size = 64 << 10
	all := bytes.Clone(testkit.Overflow())
	for rest := all; len(rest) > 0; rest = rest[size:] {
		p := rest[:size]
		q.Add(func() (netpoll.Writer, bool) {
			buf := netpoll.NewLinkBuffer()
			_, err := buf.WriteBinary(p)
			return buf, err != nil
		})
	}
	return all
}

func TestStalledPeerHoldsNoGoroutine(t *testing.T) {
	conn, peer := testkit.CheckedPair(t)
	goroutines := testkit.Goroutines()
	if testkit.Portable {
		goroutines += 2 // its reader, which may have yet to start, and its writer
	}
	q := mux.NewShardQueue(1, conn)
	aliased := addOverflow(q)
	testkit.Eventually(t, func() bool { return testkit.Goroutines() <= goroutines }, "the queue's worker to end")
	require.Positive(t, netpoll.Unsent(conn))

	closed := testkit.Go(q.Close)
	testkit.Quiet(t, closed, "Close's return with output queued")
	testkit.Expect(t, peer, aliased)
	require.NoError(t, testkit.Await(t, closed))
	assert.Zero(t, netpoll.Unsent(conn))
}

func TestPastTheLimit(t *testing.T) {
	const limit = 256 << 10
	t.Run("a peer that reads gets everything", func(t *testing.T) {
		testkit.CheckLeaks(t)
		testkit.TimedTrial(t, 50*time.Millisecond, func() error {
			conn, peer := testkit.Pair(t, "tcp", netpoll.WithWriteBufferLimit(limit))
			want := addOverflow(mux.NewShardQueue(1, conn))
			time.Sleep(testkit.Briefly) // the peer is late
			got := make([]byte, len(want))
			n, err := io.ReadFull(peer, got)
			testkit.SameBytes(t, want[:n], got[:n])
			return err
		})
	})
	t.Run("a stalled one is reset", func(t *testing.T) {
		conn, peer := testkit.CheckedPair(t, netpoll.WithWriteBufferLimit(limit))
		q := mux.NewShardQueue(1, conn)
		closed := closeWithConnection(t, conn, q)
		addOverflow(q)
		testkit.Eventually(t, func() bool {
			require.LessOrEqual(t, netpoll.Unsent(conn), limit)
			return !conn.IsActive()
		}, "the reset")
		require.NoError(t, testkit.Await(t, closed))
		assert.ErrorIs(t, netpoll.CloseCause(conn), netpoll.ErrWriteBufferFull)
		_, err := io.Copy(io.Discard, peer)
		assert.Error(t, err, "a clean end")
	})
}

func TestFurtherMessagesDoNotRestartTheWriteTimeout(t *testing.T) {
	conn, _ := testkit.CheckedPair(t, netpoll.WithWriteTimeout(testkit.Moment))
	q := mux.NewShardQueue(1, conn)
	addOverflow(q)
	testkit.Eventually(t, func() bool { q.Add(message("x")); return !conn.IsActive() }, "the write timeout")
	assert.ErrorIs(t, netpoll.CloseCause(conn), netpoll.ErrWriteTimeout)
}
