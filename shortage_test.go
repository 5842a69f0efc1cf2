//go:build netpoll_debug && unix && !netpoll_portable

package netpoll_test

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/testkit"
)

// The poller sends what a timed-out TLS write has left.
func TestShortageOfBuffersNeitherStallsNorSpinsThePoller(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := tlsConfigs(t)
	c, peer, _ := tlsPair(t, server, client, netpoll.WithWriteTimeout(briefly))
	var tries atomic.Int64
	inject(t, func(call sys.Call, _ int) (int, error) {
		if call != sys.CallSend {
			return 0, nil
		}
		tries.Add(1)
		return 0, syscall.ENOBUFS
	})
	start := time.Now()
	n, err := c.Write([]byte("late"))
	require.ErrorIs(t, err, netpoll.ErrWriteTimeout)
	for tries.Load() < 50 && time.Since(start) < testkit.Hang {
		require.NotRegexp(t, `time\.Sleep\(.*\n.*\n.*netpoll\.\(`, string(allStacks()))
		time.Sleep(100 * time.Microsecond)
	}
	assert.LessOrEqual(t, tries.Load(), 10+2*time.Since(start).Milliseconds())
	sys.Inject(nil)
	testkit.Expect(t, peer, "late"[:n])
}

func TestWriteThatTakesTheSocketsErrorLeavesReadNoCleanEnd(t *testing.T) {
	c, peer := checkedPair(t)
	failNext(t, sys.CallSend, 1, syscall.ETIMEDOUT)
	_, err := c.Write([]byte("x"))
	require.ErrorIs(t, err, syscall.ETIMEDOUT)
	testkit.CloseWrite(t, peer) // a dead socket reads like this once its error is taken
	assert.ErrorIs(t, testkit.Await(t, goRead(c)), syscall.ETIMEDOUT)
}
