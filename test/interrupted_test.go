package test

import (
	"context"
	"crypto/tls"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

var connectionReset = socketErrno(syscall.ECONNRESET, 10054)

// The kernel reports a reset once, and here it is the poller's send of the backlog that gets it.
func TestResetAfterATimedOutWriteIsNoCleanEnd(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	c, _, wire := testkit.TLSPair(t, server, client)
	require.NoError(t, c.SetWriteTimeout(100*time.Millisecond))
	_, err := c.Write(make([]byte, 32<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	testkit.Reset(t, wire.Conn)
	require.ErrorIs(t, testkit.Await(t, testkit.GoRead(c)), connectionReset)
}

func TestCopyThatTimedOutResumesWithoutAHole(t *testing.T) {
	testkit.CheckLeaks(t)
	src, sender := testkit.Pair(t, "tcp")
	dst, receiver := testkit.Pair(t, "tcp")
	want := testkit.Pattern(24 << 20)
	sent := testkit.WriteInBackground(sender, want)
	require.NoError(t, dst.SetWriteTimeout(100*time.Millisecond))
	first, err := io.Copy(dst, src)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	require.NoError(t, dst.SetWriteTimeout(0))
	second := testkit.Go(func() int64 {
		n, err := io.Copy(dst, src)
		assert.NoError(t, err)
		assert.NoError(t, dst.Close())
		return n
	})
	got := testkit.Go(func() []byte {
		all, _ := io.ReadAll(receiver) // an error leaves it short
		return all
	})
	require.NoError(t, testkit.Await(t, sent))
	testkit.CloseWrite(t, sender)
	testkit.SameBytes(t, want, testkit.Await(t, got))
	assert.EqualValues(t, len(want), first+testkit.Await(t, second))
}

func TestQueueThatDropsMessagesResetsItsPeer(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	c, peer := testkit.Pair(t, "tcp")
	mux.NewShardQueue(1, c).Add(
		func() (netpoll.Writer, bool) {
			b := netpoll.NewLinkBuffer()
			_, _ = b.WriteString("dropped")
			return b, false
		},
		func() (netpoll.Writer, bool) { panic("in a getter") })
	require.ErrorIs(t, testkit.Await(t, testkit.GoRead(peer)), connectionReset)
	assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrPanic)
}

func TestTLSRecordsOfAnySizeCrossAPacketSocket(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	s := testkit.ServeOn(t, testkit.Listen(t, "unixpacket"), testkit.Echo, netpoll.WithTLS(server))
	c := testkit.Dial(t, s.Addr, netpoll.WithTLS(client))
	for _, size := range []int{100, 4000, 16_000, 100_000} {
		testkit.RoundTrip(t, c, testkit.Pattern(size))
	}
}

func TestTLSDialSucceedsIfThePeerClosesAtOnce(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	ln := testkit.ListenNet(t, "tcp")
	go func() {
		if raw, err := ln.Accept(); assert.NoError(t, err) {
			peer := tls.Server(raw, server)
			assert.NoError(t, peer.Handshake())
			assert.NoError(t, peer.Close())
		}
	}()
	testkit.Dial(t, ln.Addr(), netpoll.WithTLS(client), netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		assert.ErrorIs(t, c.Reader().Skip(1), netpoll.ErrEOF)
		assert.NoError(t, c.SetOnRequest(testkit.ConsumeAll))
		return nil
	}))
}
