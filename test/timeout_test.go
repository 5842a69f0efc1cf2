package test

import (
	"bytes"
	"crypto/tls"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestReadTimeoutLeavesTheConnectionUsable(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "ab")
		testkit.AwaitLen(t, c, 2)
		require.NoError(t, c.SetReadTimeout(testkit.Briefly))
		require.NoError(t, c.SetReadTimeout(-1), "a negative value keeps the old one")
		start := time.Now()
		err := testkit.Await(t, goSkip(c, 3))
		require.ErrorIs(t, err, netpoll.ErrReadTimeout)
		assert.GreaterOrEqual(t, time.Since(start), testkit.Briefly)
		assert.ErrorContains(t, err, c.RemoteAddr().String())
		assert.True(t, c.IsActive())

		require.NoError(t, c.SetReadTimeout(0))
		done := goSkip(c, 3)
		testkit.Quiet(t, done, "return without a timeout")
		testkit.Send(t, peer, "c")
		require.NoError(t, testkit.Await(t, done))
	})
}

func TestReadTimeoutBoundsTheWholeWait(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, c.SetReadTimeout(10*testkit.Briefly))
	done := goSkip(c, 1<<20)
	testkit.Eventually(t, func() bool {
		testkit.Send(t, peer, "x")
		return len(done) > 0
	}, "a timeout in spite of a trickle")
	assert.ErrorIs(t, <-done, netpoll.ErrReadTimeout)
}

func TestReadDeadlineAndTimeoutReplaceEachOther(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, c.SetReadTimeout(testkit.Briefly))
	require.NoError(t, c.SetReadDeadline(time.Now().Add(time.Hour)))
	done := goSkip(c, 1)
	testkit.Quiet(t, done, "timeout under a later deadline")
	testkit.Send(t, peer, "ab")
	require.NoError(t, testkit.Await(t, done))

	require.NoError(t, c.SetReadDeadline(time.Time{}))
	assert.ErrorIs(t, testkit.Await(t, goSkip(c, 2)), netpoll.ErrReadTimeout, "a zero deadline brings the timeout back")

	require.NoError(t, c.SetReadDeadline(time.Now().Add(-time.Second)))
	testkit.ExpectNext(t, c.Reader(), "b") // buffered input is served past the deadline
	require.NoError(t, c.SetReadTimeout(0))
	testkit.Quiet(t, goSkip(c, 1), "return after SetReadTimeout cleared the deadline")
}

func TestWriteTimeoutLeavesTheConnectionActive(t *testing.T) {
	c, _ := testkit.CheckedPair(t)
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(time.Hour)))
	require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
	require.NoError(t, c.SetWriteTimeout(-1))
	assert.ErrorIs(t, testkit.Await(t, testkit.GoOverflow(c)), netpoll.ErrWriteTimeout)
	assert.True(t, c.IsActive())
}

func TestWithWriteTimeoutAppliesToAcceptedConnections(t *testing.T) {
	testkit.CheckLeaks(t)
	c, _ := testkit.ServedPair(t, testkit.Listen(t, "tcp"), nil, netpoll.WithWriteTimeout(testkit.Briefly))
	assert.ErrorIs(t, testkit.Await(t, testkit.GoOverflow(c)), netpoll.ErrWriteTimeout)
}

func TestPastDeadlineFailsCallsThatCouldGoAhead(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "in")
		testkit.AwaitLen(t, c, 2)
		require.NoError(t, c.SetDeadline(time.Unix(1, 0)))
		requireNetTimeout(t, testkit.Await(t, testkit.GoRead(c)), netpoll.ErrReadTimeout)
		n, err := c.Write([]byte("refused"))
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)
		assert.Zero(t, n)

		require.NoError(t, c.SetDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
		testkit.Expect(t, c, "in")
		testkit.Send(t, c, "out")
		testkit.Expect(t, peer, "out")
	})
}

func TestDeadlinesReachBlockedCalls(t *testing.T) {
	testkit.CheckLeaks(t)
	for name, tc := range map[string]struct {
		block    func(netpoll.Connection) <-chan error
		set      func(netpoll.Connection, time.Time) error
		sentinel syscall.Errno
	}{
		"Read":  {func(c netpoll.Connection) <-chan error { return testkit.GoRead(c) }, netpoll.Connection.SetReadDeadline, netpoll.ErrReadTimeout},
		"Skip":  {func(c netpoll.Connection) <-chan error { return goSkip(c, 1) }, netpoll.Connection.SetDeadline, netpoll.ErrReadTimeout},
		"Flush": {testkit.GoOverflow, netpoll.Connection.SetWriteDeadline, netpoll.ErrWriteTimeout},
	} {
		tc := tc
		for change, later := range map[string]time.Time{"moved": time.Now().Add(time.Hour), "cleared": {}} {
			later := later
			t.Run(name+" "+change, func(t *testing.T) {
				t.Parallel()
				c, _ := testkit.Pair(t, "tcp")
				first := time.Now().Add(3 * testkit.Moment)
				require.NoError(t, tc.set(c, first))
				done := tc.block(c)
				time.Sleep(testkit.Briefly)
				require.NoError(t, tc.set(c, later))
				if time.Now().Before(first) { // else the machine stalled, and a timeout is right
					time.Sleep(time.Until(first))
					testkit.Quiet(t, done, "return at the old deadline")
				}
				require.NoError(t, tc.set(c, time.Now().Add(testkit.Briefly)))
				requireNetTimeout(t, testkit.Await(t, done), tc.sentinel)
			})
		}
	}
}

func TestTimedOutWriteCountsWhatWasSent(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
		var want []byte
		var err error
		for i := 0; i < 4 && err == nil; i++ {
			var n int
			n, err = c.Write(testkit.Overflow())
			want = append(want, testkit.Overflow()[:n]...)
		}
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)

		require.NoError(t, c.SetWriteTimeout(0))
		sent := testkit.Go(func() error { _, err := c.Write([]byte("end")); return err })
		testkit.Expect(t, peer, append(want, "end"...))
		require.NoError(t, testkit.Await(t, sent))
	})
}

func TestTimedOutFlushResumesFromItsOwnCopy(t *testing.T) {
	check := func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
		rounds := 0
		var err error
		for ; rounds < 4 && err == nil; rounds++ {
			reused := bytes.Clone(testkit.Overflow())
			testkit.Pend(t, c.Writer(), reused)
			err = c.Writer().Flush()
			clear(reused)
		}
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)

		require.NoError(t, c.SetWriteTimeout(0))
		testkit.Pend(t, c.Writer(), "end")
		flushed := testkit.Go(c.Writer().Flush)
		for i := 0; i < rounds; i++ {
			testkit.Expect(t, peer, testkit.Overflow())
		}
		testkit.Expect(t, peer, "end")
		require.NoError(t, testkit.Await(t, flushed))
	}
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		check(t, c, peer)
	})
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, _ := testkit.TLSPair(t, server, client)
		check(t, c, peer)
	})
}
