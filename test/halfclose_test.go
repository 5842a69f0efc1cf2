package test

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestHandlerSeesEveryByteThenEOF(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		received := make(chan []byte, 1)
		s := testkit.ServeOn(t, testkit.Listen(t, network), func(_ context.Context, c netpoll.Connection) error {
			data, err := io.ReadAll(c)
			assert.NoError(t, err)
			received <- data
			return nil
		})
		for _, size := range []int{1, 27_000, 3 * miB} {
			data := testkit.Pattern(size)
			sendAndHangUp(t, testkit.DialNet(t, s.Addr), data)
			testkit.SameBytes(t, data, testkit.Await(t, received))
		}
	})
}

func TestBytesSentDuringOnConnectReachTheHandler(t *testing.T) {
	testkit.CheckLeaks(t)
	connected, open := testkit.Gate(t)
	defer open()
	var received []byte
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		p, err := c.Reader().ReadBinary(min(1000, c.Reader().Len()))
		received = append(received, p...)
		return err
	}, netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context {
		<-connected
		return ctx
	}))

	c, peer := s.Connect(t)
	data := testkit.Pattern(27_000)
	sendAndHangUp(t, peer, data)
	testkit.AwaitInactive(t, c)
	open()
	s.AwaitClose(t)
	testkit.SameBytes(t, data, received)
}

func TestReaderSeesEveryByteAfterFIN(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		data := testkit.Pattern(27_000)
		c, peer := testkit.Pair(t, network)
		sendAndHangUp(t, peer, data)
		testkit.AwaitInactive(t, c)
		testkit.ExpectRest(t, c, data)
	})
}

func TestFINWhilePausedLosesNothing(t *testing.T) {
	if testkit.Portable {
		t.Skip("a paused connection sees FIN only when reading resumes")
	}
	testkit.CheckLeaks(t)
	const limit = 4 * kiB
	data := testkit.Pattern(8 * limit)
	c, peer := testkit.Pair(t, "tcp", netpoll.WithReadBufferLimit(limit))
	testkit.Send(t, peer, data[:limit])
	testkit.AwaitBuffered(t, c, limit)
	sendAndHangUp(t, peer, data[limit:])
	testkit.AwaitInactive(t, c)
	testkit.ExpectRest(t, c, data)
}

func TestHalfClosedClientGetsEveryReply(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		const size = 100
		disconnected, open := testkit.Gate(t)
		defer open()
		s := testkit.ServeOn(t, testkit.Listen(t, network), func(_ context.Context, c netpoll.Connection) error {
			<-disconnected
			assert.False(t, c.IsActive())
			assert.NoError(t, testkit.ReplyWith(c, size))
			return nil
		}, netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { open() }))

		peer, requests := testkit.DialNet(t, s.Addr), testkit.Pattern(50*size)
		testkit.Send(t, peer, requests)
		testkit.CloseWrite(t, peer)
		testkit.ExpectRest(t, peer, requests)
	})
}

func TestTeardownWaitsForOnDisconnect(t *testing.T) {
	testkit.CheckLeaks(t)
	replied, open := testkit.Gate(t)
	defer open()
	s := testkit.ServeWatched(t, testkit.ConsumeAll, netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { <-replied }))
	c, peer := s.Connect(t)
	testkit.Send(t, peer, "request")
	testkit.CloseWrite(t, peer)
	testkit.AwaitInactive(t, c)
	testkit.Quiet(t, s.Causes, "teardown")

	testkit.Send(t, c, "late reply")
	open()
	testkit.ExpectRest(t, peer, []byte("late reply"))
}

func TestWriteWaitsForAHalfClosedPeerAsForAnyOther(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		limits.SetStall(time.Millisecond) // which is for closed connections alone
		data := testkit.Pattern(testkit.PastKernelBuffers)
		blockedWrite := func(t *testing.T) (netpoll.Connection, net.Conn, <-chan error) {
			t.Helper()
			c, peer := testkit.Pair(t, "tcp")
			testkit.CloseWrite(t, peer)
			testkit.AwaitInactive(t, c)
			written := testkit.WriteInBackground(c, data)
			time.Sleep(5 * testkit.Moment)
			testkit.Quiet(t, written, "end of the write")
			return c, peer, written
		}

		t.Run("until it reads", func(t *testing.T) {
			_, peer, written := blockedWrite(t)
			testkit.Expect(t, peer, data)
			require.NoError(t, testkit.Await(t, written))
		})
		t.Run("until it resets", func(t *testing.T) {
			_, peer, written := blockedWrite(t)
			testkit.Reset(t, peer)
			require.ErrorIs(t, testkit.Await(t, written), netpoll.ErrConnClosed)
		})
		t.Run("until the deadline", func(t *testing.T) {
			c, _, written := blockedWrite(t)
			require.NoError(t, c.SetWriteDeadline(time.Now()))
			require.ErrorIs(t, testkit.Await(t, written), netpoll.ErrWriteTimeout)
		})
	})
}

func TestInputStaysReadableAfterPeerClose(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "abc")
		require.NoError(t, peer.Close())
		testkit.AwaitInactive(t, c)
		assert.ErrorIs(t, c.Reader().Skip(4), netpoll.ErrEOF)
		testkit.ExpectNext(t, c.Reader(), "abc")
		_, err := c.Reader().ReadByte()
		assert.ErrorIs(t, err, netpoll.ErrEOF)
	})
}

func TestFINOnAPartialFrameCloses(t *testing.T) {
	testkit.CheckLeaks(t)
	for _, s := range []*testkit.WatchedServer{testkit.ServeWatched(t, testkit.ConsumeNothing), testkit.ServeWatched(t, testkit.EchoOneFrame, testkit.ByLine)} {
		_, peer := s.Connect(t)
		testkit.Send(t, peer, "half a li")
		testkit.CloseWrite(t, peer)
		require.ErrorIs(t, testkit.Await(t, s.Causes), io.EOF)
		testkit.ExpectRest(t, peer, nil)
	}
}

func TestCloseWriteSendsPendingBytesAndRefusesMore(t *testing.T) {
	for name, closeWrite := range map[string]func(netpoll.Connection) error{
		"method":   func(c netpoll.Connection) error { return c.(interface{ CloseWrite() error }).CloseWrite() },
		"function": func(c netpoll.Connection) error { return netpoll.CloseWrite(struct{ netpoll.Connection }{c}) },
	} {
		t.Run(name, func(t *testing.T) {
			testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
				testkit.Send(t, c, "sent, ")
				testkit.Pend(t, c.Writer(), "pending")
				require.NoError(t, closeWrite(c))
				testkit.ExpectRest(t, peer, []byte("sent, pending"))

				_, err := c.Write([]byte("x"))
				assert.ErrorIs(t, err, netpoll.ErrConnClosed)
				_, err = c.Writer().Malloc(1)
				assert.ErrorIs(t, err, netpoll.ErrConnClosed)
				assert.True(t, c.IsActive())
				testkit.Send(t, peer, "reply")
				testkit.Expect(t, c, "reply")

				require.NoError(t, c.Close())
				assert.ErrorIs(t, netpoll.CloseWrite(c), net.ErrClosed)
			})
		})
	}
}
