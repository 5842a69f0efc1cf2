package netpoll_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// briefly is a timeout that a test means to run into.
const briefly = 5 * time.Millisecond

// overflow is more than the kernel buffers for a peer that does not read.
var overflow = testkit.Pattern(16 << 20)

// eachConnection runs test on every kind of connection, with package net at the other end.
func eachConnection(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	t.Helper()
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		t.Run("dialled", func(t *testing.T) {
			c, peer := testkit.Pair(t, network)
			test(t, c, peer)
		})
		t.Run("accepted", func(t *testing.T) {
			c, peer := testkit.AcceptedPair(t, network)
			test(t, c, peer)
		})
		t.Run("served", func(t *testing.T) {
			c, peer := servedPair(t, testkit.Listen(t, network), nil)
			test(t, c, peer)
		})
	})
}

// servedPair returns a connection that an EventLoop accepted, and its peer.
func servedPair(t *testing.T, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) (netpoll.Connection, net.Conn) {
	t.Helper()
	prepared := make(chan netpoll.Connection, 1)
	server := testkit.ServeOn(t, ln, on, append(opts, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		prepared <- c
		return nil
	}))...)
	peer := testkit.DialNet(t, server.Addr)
	c := testkit.Await(t, prepared)
	t.Cleanup(func() { _ = c.Close() })
	return c, peer
}

// checkedPair is a dialled TCP connection and its peer, with a leak check.
func checkedPair(t *testing.T, opts ...netpoll.Option) (netpoll.Connection, net.Conn) {
	t.Helper()
	testkit.CheckLeaks(t)
	return testkit.Pair(t, "tcp", opts...)
}

// assertSameValue is assert.Same without its dump of a live connection, which would be a data race.
func assertSameValue(t *testing.T, want, got any) {
	t.Helper()
	assert.True(t, want == got, "want this very %T, got a %T", want, got)
}

func awaitLen(t *testing.T, c netpoll.Connection, n int) {
	t.Helper()
	testkit.Eventually(t, func() bool { return c.Reader().Len() == n }, "input to be buffered")
}

func awaitInactive(t *testing.T, c netpoll.Connection) {
	t.Helper()
	testkit.Eventually(t, func() bool { return !c.IsActive() }, "IsActive to turn false")
}

// goSkip waits for n bytes on another goroutine.
func goSkip(c netpoll.Connection, n int) <-chan error {
	return testkit.Go(func() error { return c.Reader().Skip(n) })
}

// goOverflow flushes until the kernel takes no more, on another goroutine.
// Windows takes one send of any size, hence the loop.
func goOverflow(c netpoll.Connection) <-chan error {
	return testkit.Go(func() (err error) {
		for i := 0; i < 4 && err == nil; i++ {
			if _, err = c.Writer().WriteBinary(overflow); err == nil {
				err = c.Writer().Flush()
			}
		}
		return err
	})
}

func TestConnectionMethodSet(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
		require.Implements(t, (*interface {
			netpoll.ReadWriter
			netpoll.Conn
			io.ReaderFrom
			io.WriterTo
			SetOnConnect(netpoll.OnConnect) error
			SetOnDisconnect(netpoll.OnDisconnect) error
			SetKeepAlive(int) error
			CloseWrite() error
			Detach() error
		})(nil), c)
		w := c.Writer()
		for _, active := range []bool{true, false} {
			assert.Equal(t, active, c.IsActive())
			assertSameValue(t, c, c.Reader())
			assertSameValue(t, w, c.Writer())
			assert.NoError(t, c.Close())
		}
	})
}

func TestConnectionReaderMethods(t *testing.T) {
	body := testkit.Pattern(3 << 20)
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		r := c.Reader()
		testkit.Send(t, peer, "line\nabcdefgh")
		awaitLen(t, c, 13)
		line, _ := r.Until('\n')
		peeked, _ := r.Peek(2)
		first, _ := r.ReadByte()
		text, _ := r.ReadString(2)
		require.NoError(t, r.Skip(1))
		copied, _ := r.ReadBinary(2)

		sent := testkit.Go(func() error { _, err := peer.Write(body); return err })
		expectNext(t, r, append([]byte("gh"), body[:2<<20]...))
		assert.Equal(t, []string{"line\n", "ab", "a"}, []string{string(line), string(peeked), string(first)})
		child, err := r.Slice(1 << 20)
		require.NoError(t, err)
		require.NoError(t, testkit.Await(t, sent))

		require.NoError(t, r.Release())
		require.NoError(t, c.Close())
		scribbleOnPool(t)
		assert.Equal(t, []string{"bc", "ef"}, []string{text, string(copied)})
		expectNext(t, child, body[2<<20:])
		require.NoError(t, child.Release())
	})
}

func TestConnectionReadsWaitForAllTheirBytes(t *testing.T) {
	testkit.CheckLeaks(t)
	for name, read := range sizedReads {
		read := read
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, peer := testkit.Pair(t, "tcp")
			done := testkit.Go(func() error { _, err := read(c.Reader(), 4); return err })
			testkit.Send(t, peer, "abc")
			testkit.Quiet(t, done, "return with three bytes of four")
			testkit.Send(t, peer, "d")
			require.NoError(t, testkit.Await(t, done))
		})
	}
}

func TestConnectionImpossibleLengths(t *testing.T) {
	c, peer := checkedPair(t)
	testkit.Send(t, peer, "abc")
	awaitLen(t, c, 3)
	checkImpossibleLengths(t, c.Reader(), 1<<30+1, math.MaxInt)
	_, err := c.Writer().Malloc(1<<30 + 1)
	assert.Error(t, err)
	assert.Error(t, c.Writer().MallocAck(-1))
	assert.True(t, c.IsActive())

	require.NoError(t, c.Close())
	checkImpossibleLengths(t, c.Reader(), 4)
}

func TestConnectionWriterMethods(t *testing.T) {
	long := testkit.Pattern(100_000)
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		w := c.Writer()
		require.NoError(t, w.Flush(), "with nothing to send")
		head, err := w.Malloc(2)
		require.NoError(t, err)
		require.NoError(t, w.WriteDirect([]byte("-"), 1))
		require.NoError(t, w.WriteByte('c'))
		_, err = w.WriteString("de??")
		require.NoError(t, err)
		require.NoError(t, w.MallocAck(6))
		pend(t, w, long)
		assert.Equal(t, 6+len(long), w.MallocLen())
		require.NoError(t, w.Append(bufferOf(t, "appended")))
		copy(head, "ab")

		sent := testkit.Go(func() error { _, err := c.Write([]byte("written")); return err })
		testkit.Expect(t, peer, "a-bcde"+string(long)+"appendedwritten")
		require.NoError(t, testkit.Await(t, sent))
		assert.Zero(t, w.MallocLen())
	})
}

func TestFlushSendsMoreBlocksThanOneWritevTakes(t *testing.T) {
	c, peer := checkedPair(t)
	data := testkit.Pattern(3 * 2500)
	for i := 0; i < len(data); i += 3 {
		require.NoError(t, c.Writer().WriteDirect(data[i:i+3], 0))
	}
	require.NoError(t, c.Writer().Flush())
	testkit.Expect(t, peer, data)
}

func TestReadTimeoutLeavesTheConnectionUsable(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "ab")
		awaitLen(t, c, 2)
		require.NoError(t, c.SetReadTimeout(briefly))
		require.NoError(t, c.SetReadTimeout(-1), "a negative value keeps the old one")
		start := time.Now()
		err := testkit.Await(t, goSkip(c, 3))
		require.ErrorIs(t, err, netpoll.ErrReadTimeout)
		assert.GreaterOrEqual(t, time.Since(start), briefly)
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
	c, peer := checkedPair(t)
	require.NoError(t, c.SetReadTimeout(10*briefly))
	done := goSkip(c, 1<<20)
	testkit.Eventually(t, func() bool {
		testkit.Send(t, peer, "x")
		return len(done) > 0
	}, "a timeout in spite of a trickle")
	assert.ErrorIs(t, <-done, netpoll.ErrReadTimeout)
}

func TestReadDeadlineAndTimeoutReplaceEachOther(t *testing.T) {
	c, peer := checkedPair(t)
	require.NoError(t, c.SetReadTimeout(briefly))
	require.NoError(t, c.SetReadDeadline(time.Now().Add(time.Hour)))
	done := goSkip(c, 1)
	testkit.Quiet(t, done, "timeout under a later deadline")
	testkit.Send(t, peer, "ab")
	require.NoError(t, testkit.Await(t, done))

	require.NoError(t, c.SetReadDeadline(time.Time{}))
	assert.ErrorIs(t, testkit.Await(t, goSkip(c, 2)), netpoll.ErrReadTimeout, "a zero deadline brings the timeout back")

	require.NoError(t, c.SetReadDeadline(time.Now().Add(-time.Second)))
	expectNext(t, c.Reader(), "b") // buffered input is served past the deadline
	require.NoError(t, c.SetReadTimeout(0))
	testkit.Quiet(t, goSkip(c, 1), "return after SetReadTimeout cleared the deadline")
}

func TestUntilReturnsWhatIsBufferedWithItsError(t *testing.T) {
	c, peer := checkedPair(t)
	testkit.Send(t, peer, "slow")
	awaitLen(t, c, 4)
	require.NoError(t, c.SetReadTimeout(briefly))
	line, err := c.Reader().Until('\n')
	assert.ErrorIs(t, err, netpoll.ErrReadTimeout)
	assert.Equal(t, "slow", string(line))

	require.NoError(t, c.SetReadTimeout(testkit.Hang))
	testkit.Send(t, peer, "last")
	require.NoError(t, peer.Close())
	line, err = c.Reader().Until('\n')
	assert.ErrorIs(t, err, netpoll.ErrEOF)
	assert.Equal(t, "last", string(line))
	assert.Zero(t, c.Reader().Len())
}

func TestWriteTimeoutLeavesTheConnectionActive(t *testing.T) {
	c, _ := checkedPair(t)
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(time.Hour)))
	require.NoError(t, c.SetWriteTimeout(briefly))
	require.NoError(t, c.SetWriteTimeout(-1))
	assert.ErrorIs(t, testkit.Await(t, goOverflow(c)), netpoll.ErrWriteTimeout)
	assert.True(t, c.IsActive())
}

func TestFlushDuringAFlushIsRefused(t *testing.T) {
	c, peer := checkedPair(t)
	for i := 0; i < 4; i++ {
		pend(t, c.Writer(), overflow)
	}
	testkit.Go(c.Writer().Flush)
	testkit.Expect(t, peer, overflow[:1])
	assert.ErrorIs(t, c.Writer().Flush(), netpoll.ErrConcurrentAccess)
}

func TestCloseWakesBlockedCalls(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
		read, flushed := goSkip(c, 1), goOverflow(c)
		testkit.Quiet(t, flushed, "return of Flush before the kernel had every byte")
		require.NoError(t, c.Close())
		for _, err := range []error{testkit.Await(t, read), testkit.Await(t, flushed)} {
			assert.ErrorIs(t, err, netpoll.ErrConnClosed)
			assert.ErrorIs(t, err, net.ErrClosed)
			assert.NotErrorIs(t, err, netpoll.ErrEOF)
		}
	})
}

func TestCallsAfterClose(t *testing.T) {
	c, peer := checkedPair(t)
	testkit.Send(t, peer, "ab")
	awaitLen(t, c, 2)
	r, w := c.Reader(), c.Writer()
	pend(t, w, "never flushed")
	require.NoError(t, c.Close())
	testkit.ExpectClosed(t, peer)

	x := []byte("x")
	errOf := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"Malloc":      errOf(w.Malloc(1)),
		"WriteBinary": errOf(w.WriteBinary(x)),
		"WriteString": errOf(w.WriteString("x")),
		"WriteByte":   w.WriteByte('x'),
		"WriteDirect": w.WriteDirect(x, 0),
		"MallocAck":   w.MallocAck(0),
		"Append":      w.Append(bufferOf(t, x)),
		"Flush":       w.Flush(),
		"Write":       errOf(c.Write(x)),
		"Read":        errOf(c.Read(x)),
		"Next":        errOf(r.Next(3)),
	} {
		assert.ErrorIs(t, err, netpoll.ErrConnClosed, name)
		assert.ErrorIs(t, err, net.ErrClosed, name)
	}
	expectNext(t, r, "ab")
	assert.NoError(t, errors.Join(r.Release(), r.Release(), c.Close(),
		c.SetReadTimeout(1), c.SetWriteTimeout(1), c.SetOnRequest(testkit.Echo), c.AddCloseCallback(nil)))
}

func TestInputStaysReadableAfterPeerClose(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "abc")
		require.NoError(t, peer.Close())
		awaitInactive(t, c)
		assert.ErrorIs(t, c.Reader().Skip(4), netpoll.ErrEOF)
		expectNext(t, c.Reader(), "abc")
		_, err := c.Reader().ReadByte()
		assert.ErrorIs(t, err, netpoll.ErrEOF)
	})
}

func TestReadLeavesLoansValid(t *testing.T) {
	c, peer := checkedPair(t)
	testkit.Send(t, peer, "held")
	held := expectNext(t, c.Reader(), "held")
	for i := 0; i < 8; i++ {
		testkit.Send(t, peer, overflow[:20_000])
		testkit.Expect(t, c, overflow[:20_000])
	}
	scribbleOnPool(t)
	assert.Equal(t, "held", string(held))
}

func TestRequestsDoNotAllocate(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector allocates, and makes sync.Pool drop items")
	}
	for name, opts := range map[string][]netpoll.Option{
		"plain":     nil,
		"timeouts":  {netpoll.WithReadTimeout(time.Hour), netpoll.WithWriteTimeout(time.Hour)},
		"idle time": {netpoll.WithMaxIdleTime(time.Hour)},
		"framed":    {netpoll.WithFramer(netpoll.LengthField{Width: 2})},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c := testkit.Dial(t, testkit.Serve(t, testkit.Echo, opts...).Addr)
			request := append([]byte{4, 0}, testkit.Pattern(1024)...)
			r, w := c.Reader(), c.Writer()
			var failure error
			allocs := testing.AllocsPerRun(300, func() {
				_, err := w.WriteBinary(request)
				failure = errors.Join(failure, err, c.SetReadTimeout(testkit.Hang), w.Flush(), r.Skip(len(request)), r.Release())
			})
			require.NoError(t, failure)
			assert.Zero(t, allocs, "client and server together")
		})
	}
}
