package relay

import (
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

func TestBytesAndHalfClosesPassBothWays(t *testing.T) {
	data := testkit.Pattern(1 << 20)
	eachPair(t, false, func(t *testing.T, p pair) {
		p.ping(t)
		sent := testkit.WriteInBackground(p.b.peer, data)
		testkit.RoundTrip(t, struct {
			io.Reader
			io.Writer
		}{p.b.peer, p.a.peer}, data)
		testkit.CloseWrite(t, p.a.peer)
		testkit.ExpectRest(t, p.b.peer, nil)

		testkit.Expect(t, p.a.peer, data)
		require.NoError(t, testkit.Await(t, sent))
		testkit.Send(t, p.b.peer, "after the half-close")
		require.Empty(t, p.done)
		require.NoError(t, p.b.peer.Close())
		testkit.ExpectRest(t, p.a.peer, []byte("after the half-close"))
		require.NoError(t, p.result(t))
		assert.Equal(t, io.EOF, netpoll.CloseCause(p.a.c))
	})
}

func TestPeerThatHasClosedNeedNotTakeTheEnd(t *testing.T) {
	eachPair(t, false, func(t *testing.T, p pair) {
		p.ping(t)
		require.NoError(t, p.a.peer.Close())
		testkit.ExpectRest(t, p.b.peer, nil)
		require.NoError(t, p.b.peer.Close())
		require.NoError(t, p.result(t))
	})
}

func TestSlowSideSlowsTheOther(t *testing.T) {
	eachPair(t, false, func(t *testing.T, p pair) {
		stop := p.stall(t)
		testkit.Send(t, p.b.peer, "the other direction is free")
		testkit.Expect(t, p.a.peer, "the other direction is free")
		time.Sleep(testkit.Moment) // a relay that went on reading would queue more
		assert.LessOrEqual(t, netpoll.Unsent(p.b.c)+p.a.c.Reader().Len(), 1<<20)

		sent := stop()
		total := testkit.Go(func() int {
			defer p.a.peer.(interface{ CloseWrite() error }).CloseWrite() //nolint:errcheck // the reader would hang
			return <-sent
		})
		got, err := readChunks(t, p.b.peer)
		require.Equal(t, io.EOF, err)
		require.Equal(t, testkit.Await(t, total), got)
		testkit.CloseWrite(t, p.b.peer)
		require.NoError(t, p.result(t))
	})
}

func TestSideThatCannotHalfCloseIsClosed(t *testing.T) {
	testkit.CheckLeaks(t)
	ours, peer := net.Pipe()
	defer peer.Close()
	c, err := netpoll.Adopt(ours)
	require.NoError(t, err)
	p := join(t, dialled(t), side{c: c, peer: peer})
	testkit.Send(t, p.a.peer, "request")
	testkit.CloseWrite(t, p.a.peer)
	testkit.AwaitInactive(t, p.a.c)
	testkit.Send(t, peer, "reply") // the silence does not count while the request is unread
	testkit.ExpectRest(t, peer, []byte("request"))
	testkit.ExpectRest(t, p.a.peer, []byte("reply"))
	require.NoError(t, p.result(t))
}

func TestIdlePairHoldsNoGoroutineOrBuffer(t *testing.T) {
	if testkit.Portable {
		t.Skip("a stream has a goroutine")
	}
	testkit.CheckLeaks(t)
	const count = 40
	var sides [count][2]side
	for i := range sides {
		sides[i] = [2]side{dialled(t), dialled(t)}
	}
	data := testkit.Pattern(100 << 10)
	goroutines, heap := testkit.Goroutines(), testkit.LiveHeap()
	for _, s := range sides {
		testkit.Send(t, s[0].peer, data[:20<<10])
		testkit.ExpectNext(t, s[0].c.Reader(), data[:20<<10]) // a loan that is never released
		netpoll.Relay(s[0].c, s[1].c, nil)
		sent := testkit.WriteInBackground(s[0].peer, data)
		testkit.Expect(t, s[1].peer, data)
		require.NoError(t, <-sent)
	}
	testkit.Eventually(t, func() bool { return testkit.Goroutines() <= goroutines }, "no goroutine to be left")
	testkit.Eventually(t, func() bool { return testkit.LiveHeap()-heap < count*(8<<10) }, "no buffer to be left")
	runtime.KeepAlive(data)
}

func TestRelayingAllocatesNothing(t *testing.T) {
	if testkit.Portable || testkit.Race {
		t.Skip("this build allocates")
	}
	testkit.CheckLeaks(t)
	p := join(t, served(t), dialled(t))
	for _, size := range []int{100, 32 << 10} {
		var err error
		buf := make([]byte, size)
		assert.Zero(t, testing.AllocsPerRun(200, func() {
			_, _ = p.a.peer.Write(buf)
			_, err = io.ReadFull(p.b.peer, buf)
		}), "%d bytes", size)
		require.NoError(t, err)
	}
	p.finish(t)
}

func TestStatsCountRelayedBytes(t *testing.T) {
	testkit.CheckLeaks(t)
	before, data := netpoll.ReadStats(), testkit.Pattern(1<<20)
	p := join(t, served(t), dialled(t))
	sent := testkit.WriteInBackground(p.a.peer, data)
	testkit.Expect(t, p.b.peer, data)
	require.NoError(t, <-sent)
	p.finish(t)
	testkit.Eventually(t, func() bool { return netpoll.ReadStats().Closed.Peer == before.Closed.Peer+2 }, "both closes to be counted")
	after := netpoll.ReadStats()
	assert.EqualValues(t, len(data), after.BytesIn-before.BytesIn)
	assert.EqualValues(t, len(data), after.BytesOut-before.BytesOut)
}
