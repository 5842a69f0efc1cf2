package test

import (
	"bytes"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// waitingWrites are the calls that wait for the write in progress.
var waitingWrites = map[string]func(c netpoll.Connection) error{
	"Write":       func(c netpoll.Connection) error { _, err := c.Write([]byte("x")); return err },
	"WriteString": func(c netpoll.Connection) error { _, err := io.WriteString(c, "x"); return err },
	"CloseWrite":  netpoll.CloseWrite,
}

// blockWriting starts a write with no timeout that the peer holds up.
func blockWriting(t *testing.T, c netpoll.Connection, peer net.Conn) <-chan error {
	t.Helper()
	first := testkit.WriteInBackground(c, testkit.Overflow())
	testkit.Expect(t, peer, testkit.Overflow()[:1])
	testkit.Eventually(t, func() bool { return writeIsWaiting(c) }, "the write to wait")
	return first
}

func writeIsWaiting(c netpoll.Connection) bool {
	return !c.(*netpoll.TCPConnection).IsHealthyForReuse(time.Second)
}

func TestWaitingForATurnCountsTowardsTheWriteTimeout(t *testing.T) {
	for name, write := range waitingWrites {
		write := write
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			first := blockWriting(t, c, peer)
			patient := testkit.WriteInBackground(c, nil)
			testkit.Quiet(t, patient, "turn")
			require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
			requireNetTimeout(t, testkit.Await(t, testkit.Go(func() error { return write(c) })), netpoll.ErrWriteTimeout)

			testkit.Expect(t, peer, testkit.Overflow()[1:])
			require.NoError(t, testkit.Await(t, first))
			_ = testkit.Await(t, patient) // a late start would have given it the timeout too
			require.NoError(t, c.SetWriteTimeout(0))
			testkit.Send(t, c, "next")
			testkit.Expect(t, peer, "next")
		})
	}
}

// expectTimeoutsTogether makes many calls at once, whose timeouts, one after
// another, would outlast the wait for them.
func expectTimeoutsTogether(t *testing.T, timeout time.Duration, call func() error) {
	t.Helper()
	results := make([]<-chan error, 2*testkit.Hang/timeout)
	start := time.Now()
	for i := range results {
		results[i] = testkit.Go(call)
	}
	for _, result := range results {
		require.ErrorIs(t, testkit.Await(t, result), os.ErrDeadlineExceeded)
		require.GreaterOrEqual(t, time.Since(start), timeout)
		require.Less(t, time.Since(start), testkit.Hang/4)
	}
}

func TestConcurrentWritesTimeOutTogether(t *testing.T) {
	const timeout = 100 * time.Millisecond
	c, _ := testkit.CheckedPair(t, netpoll.WithWriteTimeout(timeout))
	expectTimeoutsTogether(t, timeout, func() error { _, err := c.Write(testkit.Overflow()); return err })
}

func TestConcurrentReadsTimeOutTogether(t *testing.T) {
	const timeout = 100 * time.Millisecond
	c, _ := testkit.CheckedPair(t, netpoll.WithReadTimeout(timeout))
	expectTimeoutsTogether(t, timeout, func() error { _, err := c.Read(make([]byte, 1)); return err })
}

func TestDeadlineAndCloseReachAReadBehindAStuckCopy(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	stuck, into := io.Pipe()
	defer stuck.Close()
	goCopy(into, c)
	testkit.Send(t, peer, "ab")
	testkit.Expect(t, stuck, "a")

	read := testkit.GoRead(c)
	testkit.Quiet(t, read, "turn")
	require.NoError(t, c.SetReadDeadline(time.Now()))
	assert.ErrorIs(t, testkit.Await(t, read), os.ErrDeadlineExceeded)

	require.NoError(t, c.SetReadDeadline(time.Time{}))
	read = testkit.GoRead(c)
	testkit.Quiet(t, read, "turn")
	require.NoError(t, c.Close())
	assert.ErrorIs(t, testkit.Await(t, read), net.ErrClosed)
}

func TestDeadlineAndCloseReachWritesThatAwaitATurn(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(netpoll.Connection) error
		want error
	}{
		"deadline": {func(c netpoll.Connection) error { return c.SetWriteDeadline(time.Now().Add(testkit.Briefly)) }, os.ErrDeadlineExceeded},
		"Close":    {netpoll.Connection.Close, net.ErrClosed},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			results := []<-chan error{blockWriting(t, c, peer), testkit.WriteInBackground(c, testkit.Overflow()), testkit.WriteInBackground(c, testkit.Overflow())}
			testkit.Quiet(t, results[2], "turn")
			require.NoError(t, tc.end(c))
			for _, result := range results {
				assert.ErrorIs(t, testkit.Await(t, result), tc.want)
			}
		})
	}
}

func TestHalfClosedPeerGetsTheWritesThatAwaitATurn(t *testing.T) {
	testkit.CheckLeaks(t)
	c, peer := testkit.ServeWatched(t, testkit.ConsumeAll).Connect(t)
	first := testkit.WriteInBackground(c, testkit.Overflow())
	testkit.Expect(t, peer, testkit.Overflow()[:1])
	second := testkit.WriteInBackground(c, []byte("second"))
	testkit.Eventually(t, func() bool { return strings.Count(testkit.Stacks(), "(*connection).Write(") == 2 }, "the second write to wait")
	testkit.CloseWrite(t, peer)
	testkit.AwaitInactive(t, c)
	testkit.ExpectRest(t, peer, append(bytes.Clone(testkit.Overflow()[1:]), "second"...))
	assert.NoError(t, testkit.Await(t, first))
	assert.NoError(t, testkit.Await(t, second))
}

func TestConcurrentWritesNeverInterleave(t *testing.T) {
	const writers, rounds, size = 8, 4, 200_000
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		var results [writers]<-chan error
		for i := range results {
			message := bytes.Repeat([]byte{byte(i)}, size)
			results[i] = testkit.Go(func() (err error) {
				for round := 0; round < rounds && err == nil; round++ {
					_, err = c.Write(message)
				}
				return err
			})
		}
		message := make([]byte, size)
		for i := 0; i < writers*rounds; i++ {
			_, err := io.ReadFull(peer, message)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(message, message[:1]))
		}
		for _, result := range results {
			assert.NoError(t, testkit.Await(t, result))
		}
	})
}

func TestConcurrentReadsShareEveryByteOnce(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	var results [8]<-chan []byte
	for i := range results {
		results[i] = testkit.Go(func() []byte {
			got, err := io.ReadAll(c)
			assert.NoError(t, err)
			return got
		})
	}
	data := testkit.Pattern(1 << 20)
	testkit.Send(t, peer, data)
	require.NoError(t, peer.Close())

	var surplus [256]int
	for _, result := range results {
		for _, b := range testkit.Await(t, result) {
			surplus[b]++
		}
	}
	for _, b := range data {
		surplus[b]--
	}
	assert.Zero(t, surplus)
}

func TestFlushDuringAFlushIsRefused(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	for i := 0; i < 4; i++ {
		testkit.Pend(t, c.Writer(), testkit.Overflow())
	}
	testkit.Go(c.Writer().Flush)
	testkit.Expect(t, peer, testkit.Overflow()[:1])
	assert.ErrorIs(t, c.Writer().Flush(), netpoll.ErrConcurrentAccess)
}
