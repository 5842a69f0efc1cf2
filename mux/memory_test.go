package mux_test

import (
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

func TestIdleQueueKeepsNoSentMessageAlive(t *testing.T) {
	conn, peer := testkit.CheckedPair(t)
	q := mux.NewShardQueue(mux.ShardSize, conn)
	var collected atomic.Bool
	source := &[64]byte{'x'}
	runtime.SetFinalizer(source, func(*[64]byte) { collected.Store(true) })
	q.Add(func() (netpoll.Writer, bool) { return message(string(source[:1]))() })
	testkit.Expect(t, peer, "x")
	testkit.Eventually(t, func() bool { runtime.GC(); return collected.Load() }, "the message to be collected")
	require.NoError(t, q.Close())
}
