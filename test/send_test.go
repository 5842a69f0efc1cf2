package test

import (
	"bytes"
	"context"
	"io"
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func send[T string | []byte](t *testing.T, c netpoll.Connection, data T) {
	t.Helper()
	require.NoError(t, netpoll.Send(c, []byte(data)))
}

// backlog is more than a socket with a small send buffer takes for a peer that has yet to read.
func backlog() []byte { return testkit.Overflow()[: 4*miB : 4*miB] }

// backUp leaves part of a backlog in c's queue, and returns all of it.
func backUp(t *testing.T, c netpoll.Connection) []byte {
	t.Helper()
	testkit.ShrinkSendBuffer(c)
	send(t, c, backlog())
	require.Positive(t, netpoll.Unsent(c))
	return backlog()
}

// eachCarrier runs test on a served connection of every kind that has a sending path of its own.
func eachCarrier(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn), opts ...netpoll.Option) {
	for name, pair := range map[string]func(t *testing.T) (netpoll.Connection, net.Conn){
		"tcp": func(t *testing.T) (netpoll.Connection, net.Conn) {
			return testkit.ServedPair(t, testkit.Listen(t, "tcp"), nil, opts...)
		},
		"wrapped": func(t *testing.T) (netpoll.Connection, net.Conn) {
			ln := testkit.WrappingListener(t, func(c net.Conn) net.Conn {
				tcp := c.(*net.TCPConn)
				assert.NoError(t, tcp.SetWriteBuffer(64*kiB))
				return struct{ *net.TCPConn }{tcp}
			})
			return testkit.ServedPair(t, ln, nil, opts...)
		},
		"tls": func(t *testing.T) (netpoll.Connection, net.Conn) {
			server, client := testkit.TLSConfigs(t)
			c, peer, _ := testkit.TLSPair(t, server, client, opts...)
			return c, peer
		},
	} {
		pair := pair
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := pair(t)
			test(t, c, peer)
		})
	}
}

// expectReset checks that peer gets some of the start of sent, and then no clean end.
func expectReset(t *testing.T, peer net.Conn, sent []byte) {
	t.Helper()
	got, err := io.ReadAll(peer)
	require.ErrorIs(t, err, connectionReset)
	testkit.SameBytes(t, sent[:len(got)], got)
}

func TestSendKeepsNothingOfItsArgument(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	want := backUp(t, c)
	for _, size := range []int{0, 1, 4096, 4097, miB} {
		p := testkit.Pattern(size)
		want = append(want, p...)
		send(t, c, p)
		clear(p)
	}
	soilPool()
	testkit.Expect(t, peer, want)
	testkit.Eventually(t, func() bool { return netpoll.Unsent(c) == 0 }, "the queue to be empty")
}

func TestLoneSendIsSentBeforeItReturns(t *testing.T) {
	if testkit.Portable {
		t.Skip("a goroutine makes each write")
	}
	c, peer := testkit.CheckedPair(t)
	for i := 0; i < 3; i++ {
		time.Sleep(time.Millisecond)
		send(t, c, "lone")
		assert.Zero(t, netpoll.Unsent(c))
		testkit.Expect(t, peer, "lone")
	}
}

func TestSendLeavesPendingBytesAlone(t *testing.T) {
	eachCarrier(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		room, err := c.Writer().Malloc(5)
		require.NoError(t, err)
		send(t, c, "push ")
		testkit.Expect(t, peer, "push ")
		require.Equal(t, 5, c.Writer().MallocLen())
		copy(room, "reply")
		require.NoError(t, c.Writer().Flush())
		testkit.Expect(t, peer, "reply")
	})
}

func TestQueuedOutputGoesFirstAndOutlivesTheConnection(t *testing.T) {
	for name, finish := range map[string]func(c netpoll.Connection) error{
		"Close":      func(c netpoll.Connection) error { return c.Close() },
		"CloseWrite": netpoll.CloseWrite,
		"Flush":      func(c netpoll.Connection) error { defer c.Close(); return c.Writer().Flush() },
	} {
		finish := finish
		t.Run(name, func(t *testing.T) {
			eachCarrier(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
				want := append(backUp(t, c), "last"...)
				send(t, c, "last")
				finished := testkit.Go(func() error { return finish(c) })
				testkit.ExpectRest(t, peer, want)
				require.NoError(t, testkit.Await(t, finished))
				assert.ErrorIs(t, netpoll.Send(c, []byte("late")), netpoll.ErrConnClosed)
			})
		})
	}
}

func TestQueuedOutputSurvivesHalfCloseAndShutdown(t *testing.T) {
	for _, end := range []string{"half-close", "Shutdown"} {
		t.Run(end, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s := testkit.ServeWatched(t, testkit.Echo)
			c, peer := s.Connect(t)
			testkit.RoundTrip(t, peer, "x")
			want := backUp(t, c)
			if end == "Shutdown" {
				stopped := testkit.BeginShutdown(t, s.Server)
				s.AwaitClose(t)
				testkit.Quiet(t, stopped, "Shutdown's return with output queued")
				defer func() { assert.NoError(t, testkit.Await(t, stopped)) }()
			} else {
				testkit.CloseWrite(t, peer)
				testkit.AwaitInactive(t, c)
				testkit.Quiet(t, s.Causes, "a close with output queued")
			}
			testkit.ExpectRest(t, peer, want)
		})
	}
}

func TestQueueDrainsWhileTheHandlerThatClosedGoesOn(t *testing.T) {
	testkit.CheckLeaks(t)
	gate, open := testkit.Gate(t)
	defer open()
	s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
		assert.NoError(t, netpoll.Send(c, testkit.Overflow()))
		assert.NoError(t, c.Close())
		<-gate
		return nil
	})
	peer := testkit.DialNet(t, s.Addr)
	testkit.Send(t, peer, "x")
	testkit.Expect(t, peer, testkit.Overflow())
	require.False(t, testkit.IsOpen(gate))
}

func TestSendFollowsWhatATimedOutFlushLeft(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(testkit.Briefly)))
	flushed := bytes.Clone(testkit.Overflow())
	if err := testkit.FlushBytes(c, flushed); runtime.GOOS != "windows" {
		require.ErrorIs(t, err, netpoll.ErrWriteTimeout)
	}
	clear(flushed)
	send(t, c, "after")
	testkit.Pend(t, c.Writer(), "again") // this Flush times out before any of it is sent
	require.ErrorIs(t, c.Writer().Flush(), netpoll.ErrWriteTimeout)
	send(t, c, "last")
	require.NoError(t, c.Close())
	testkit.Expect(t, peer, testkit.Overflow())
	testkit.ExpectRest(t, peer, []byte("afteragainlast"))
}

func TestSendWaitsBehindAWriteInProgress(t *testing.T) {
	for _, interrupted := range []bool{false, true} {
		c, peer := testkit.CheckedPair(t)
		written := testkit.WriteInBackground(c, testkit.Overflow())
		testkit.Expect(t, peer, testkit.Overflow()[:1])
		send(t, c, "after")
		if interrupted { // half a message is out, so the next cannot follow
			require.NoError(t, c.Close())
			require.Error(t, testkit.Await(t, written))
			expectReset(t, peer, testkit.Overflow()[1:])
			continue
		}
		testkit.Expect(t, peer, testkit.Overflow()[1:])
		testkit.Expect(t, peer, "after")
		require.NoError(t, testkit.Await(t, written))
	}
}

func TestWriteBufferLimit(t *testing.T) {
	const limit = 64 * kiB
	eachCarrier(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		want := backUp(t, c) // which is past the limit, but came to an empty queue
		require.Same(t, netpoll.ErrWriteBufferFull, netpoll.Send(c, []byte("refused")))

		room := make(chan int, 2)
		require.NoError(t, netpoll.AfterRoom(c, 7, func() { room <- netpoll.Unsent(c) }))
		testkit.Quiet(t, room, "room in a full queue")
		testkit.Expect(t, peer, want)
		assert.LessOrEqual(t, testkit.Await(t, room), limit/2)

		piece, taken := testkit.Pattern(1000), 0
		for ; netpoll.Send(c, piece) == nil; taken++ {
			require.LessOrEqual(t, netpoll.Unsent(c), limit)
		}
		require.NoError(t, c.Close())
		testkit.ExpectRest(t, peer, bytes.Repeat(piece, taken))
		assert.Empty(t, room)
	}, netpoll.WithWriteBufferLimit(limit))

	_, err := netpoll.NewEventLoop(nil, netpoll.WithWriteBufferLimit(0))
	assert.ErrorContains(t, err, "WithWriteBufferLimit")
}

func TestDefaultWriteBufferLimitIsFinite(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	for sent := 0; netpoll.Send(c, testkit.Overflow()[:4*miB]) == nil; sent += 4 * miB {
		require.Less(t, sent, 128*miB)
	}
	assert.Greater(t, netpoll.Unsent(c), 32*miB)
	testkit.Reset(t, peer)
}

func TestAfterRoomAlsoRunsAtTheEnd(t *testing.T) {
	for name, end := range map[string]func(t *testing.T, c netpoll.Connection, peer net.Conn){
		"Close": func(t *testing.T, c netpoll.Connection, _ net.Conn) { require.NoError(t, c.Close()) },
		"reset": func(t *testing.T, _ netpoll.Connection, peer net.Conn) { testkit.Reset(t, peer) },
	} {
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t, netpoll.WithWriteBufferLimit(kiB))
			backUp(t, c)
			results := make(chan error, 3)
			retry := func() { results <- netpoll.Send(c, []byte("x")) }
			require.NoError(t, netpoll.AfterRoom(c, 1, retry))
			require.NoError(t, netpoll.AfterRoom(c, miB, retry))
			end(t, c, peer)
			for i := 0; i < 2; i++ {
				assert.ErrorIs(t, testkit.Await(t, results), netpoll.ErrConnClosed)
			}
			require.NoError(t, netpoll.AfterRoom(c, 1, retry))
			assert.ErrorIs(t, testkit.Await(t, results), netpoll.ErrConnClosed)
		})
	}
}

func TestWriteTimeoutResetsAStuckQueue(t *testing.T) {
	eachCarrier(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		sent := backUp(t, c)
		require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
		testkit.AwaitInactive(t, c)
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrWriteTimeout)
		assert.Zero(t, netpoll.Unsent(c))
		expectReset(t, peer, sent)
	})
}

func TestTimedOutFlushAloneLeavesTheConnectionOpen(t *testing.T) {
	c, _ := testkit.CheckedPair(t, netpoll.WithWriteTimeout(testkit.Briefly))
	require.ErrorIs(t, testkit.Await(t, testkit.GoOverflow(c)), netpoll.ErrWriteTimeout)
	time.Sleep(testkit.Moment)
	assert.NoError(t, netpoll.CloseCause(c))
}

func TestQueuedPacketsStayApart(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems have no unixpacket")
	}
	testkit.CheckLeaks(t)
	c, peer := testkit.Pair(t, "unixpacket")
	var group netpoll.Group
	require.NoError(t, group.Add(c))
	const packets = 3000 // more than the kernel holds
	source := testkit.Pattern(packets)
	for size := 1; size < packets; size += 2 {
		send(t, c, source[:size])
		group.Send(source[:size+1])
	}
	written := testkit.WriteInBackground(c, source[:1])
	got := make([]byte, 2*packets)
	for i := 0; i <= packets; i++ {
		n, err := peer.Read(got)
		require.NoError(t, err)
		testkit.SameBytes(t, source[:i%packets+1], got[:n])
	}
	require.NoError(t, testkit.Await(t, written))
}

func TestDetachRefusesToDropTheQueue(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	want := backUp(t, c)
	require.Error(t, c.(*netpoll.TCPConnection).Detach())
	testkit.Expect(t, peer, want)
}

func TestQueueFunctionsFindOurConnectionOrSaySo(t *testing.T) {
	type wrapper struct{ netpoll.Connection }
	c, peer := testkit.CheckedPair(t)
	var group netpoll.Group
	require.NoError(t, group.Add(wrapper{c}))
	group.SendExcept([]byte("skipped"), wrapper{c})
	group.Send([]byte("a"))
	send(t, wrapper{c}, "b")
	testkit.Expect(t, peer, "ab")
	assert.Error(t, netpoll.AfterRoom(c, 1, nil))

	for _, mock := range []netpoll.Connection{wrapper{}, nil} {
		assert.ErrorIs(t, netpoll.Send(mock, nil), netpoll.ErrUnsupported)
		assert.ErrorIs(t, netpoll.AfterRoom(mock, 1, func() {}), netpoll.ErrUnsupported)
		assert.ErrorIs(t, netpoll.SetReadIdle(mock, time.Second, func(netpoll.Connection) {}), netpoll.ErrUnsupported)
		assert.ErrorIs(t, group.Add(mock), netpoll.ErrUnsupported)
		assert.Zero(t, netpoll.Unsent(mock))
	}
}

func TestWhatAFlushLeftMakesWayForSend(t *testing.T) {
	c, peer := testkit.CheckedPair(t, netpoll.WithWriteBufferLimit(kiB))
	testkit.ShrinkSendBuffer(c)
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(testkit.Briefly)))
	require.ErrorIs(t, testkit.FlushBytes(c, backlog()), netpoll.ErrWriteTimeout)
	require.NoError(t, netpoll.AfterRoom(c, 1, func() { assert.NoError(t, netpoll.Send(c, []byte("x"))) }))
	testkit.Expect(t, peer, append(backlog(), 'x'))
}

func TestSendAfterAWriteTimedOutOnAPeerThatReads(t *testing.T) {
	eachCarrier(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		go io.Copy(io.Discard, peer) //nolint:errcheck // ends with the test
		for i := 0; i < 10; i++ {
			require.NoError(t, c.SetWriteDeadline(time.Now().Add(300*time.Microsecond)))
			_, _ = c.Write(backlog()) // which times out as a rule, perhaps just as the socket has room again
			send(t, c, "x")
			testkit.Eventually(t, func() bool { return netpoll.Unsent(c) == 0 }, "the queue to be sent")
		}
	})
}

func TestWriteThatNeverBeganLeavesACleanEnd(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	want := backUp(t, c)
	written := testkit.WriteInBackground(c, []byte("behind the queue"))
	testkit.Quiet(t, written, "the write's return")
	require.NoError(t, c.Close())
	require.ErrorIs(t, testkit.Await(t, written), netpoll.ErrConnClosed)
	testkit.ExpectRest(t, peer, want)
}

func TestProducerOutlastsAHalfClose(t *testing.T) {
	testkit.CheckLeaks(t)
	c, peer := testkit.ServeWatched(t, testkit.Echo, netpoll.WithWriteBufferLimit(kiB)).Connect(t)
	want := append(backUp(t, c), "more"...)
	require.NoError(t, netpoll.AfterRoom(c, miB, func() {
		time.Sleep(testkit.Briefly)
		assert.NoError(t, netpoll.Send(c, []byte("more")))
	}))
	testkit.CloseWrite(t, peer)
	testkit.ExpectRest(t, peer, want)
}

func TestPacketsThatCannotBeQueuedOrSent(t *testing.T) {
	if runtime.GOOS != "linux" || testkit.Portable {
		t.Skip("needs unixpacket on a poller")
	}
	testkit.CheckLeaks(t)
	c, _ := testkit.Pair(t, "unixpacket", netpoll.WithWriteBufferLimit(64*kiB))
	queued := 0
	for netpoll.Send(c, []byte("x")) == nil {
		queued += min(netpoll.Unsent(c), 1)
	}
	assert.Less(t, queued, 16*kiB, "each tiny packet takes a block, so it must count for more than its length")

	c, _ = testkit.Pair(t, "unixpacket")
	require.ErrorIs(t, netpoll.Send(c, testkit.Overflow()), syscall.EMSGSIZE)
	assert.ErrorIs(t, netpoll.CloseCause(c), syscall.EMSGSIZE)
}
