package test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/mux"
)

type disconnectSetter interface {
	SetOnDisconnect(netpoll.OnDisconnect) error
}

func TestFrameworkTypeAssertions(t *testing.T) {
	type hertzConn interface {
		net.Conn
		Peek(int) ([]byte, error)
		Skip(int) error
		Release() error
		Len() int
		ReadByte() (byte, error)
		ReadBinary(int) ([]byte, error)
		Malloc(int) ([]byte, error)
		WriteBinary([]byte) (int, error)
		Flush() error
		SetReadTimeout(time.Duration) error
		SetWriteTimeout(time.Duration) error
	}
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
		assert.Implements(t, (*hertzConn)(nil), c)
		assert.Implements(t, (*disconnectSetter)(nil), c)
		assert.Implements(t, (*netpoll.Conn)(nil), c)
		assert.NotImplements(t, (*interface{ RawConn() net.Conn })(nil), c)
	})
	assert.NotImplements(t, (*io.Reader)(nil), netpoll.NewReader(nil))
	assert.NotImplements(t, (*io.Reader)(nil), netpoll.NewLinkBuffer())
	assert.NotImplements(t, (*io.Writer)(nil), netpoll.NewLinkBuffer())
}

func TestFrameworkAssertionsOnDialTimeout(t *testing.T) {
	testkit.CheckLeaks(t)
	c, err := netpoll.NewDialer().DialTimeout("tcp", testkit.ListenNet(t, "tcp").Addr().String(), testkit.Hang)
	require.NoError(t, err)
	defer c.Close()
	assert.Implements(t, (*netpoll.Connection)(nil), c)
	if runtime.GOOS == "linux" {
		assert.Implements(t, (*interface{ IsHealthyForReuse(time.Duration) bool })(nil), c)
	}
}

// Each pair of conversions compiles only while the two method sets are equal.
// Frameworks implement these interfaces, so none may gain or change a method.
type (
	frozenConnection interface {
		net.Conn
		Reader() netpoll.Reader
		Writer() netpoll.Writer
		IsActive() bool
		SetReadTimeout(time.Duration) error
		SetWriteTimeout(time.Duration) error
		SetIdleTimeout(time.Duration) error
		SetOnRequest(netpoll.OnRequest) error
		AddCloseCallback(netpoll.CloseCallback) error
	}
	frozenReader interface {
		Next(int) ([]byte, error)
		Peek(int) ([]byte, error)
		Skip(int) error
		Until(byte) ([]byte, error)
		ReadString(int) (string, error)
		ReadBinary(int) ([]byte, error)
		ReadByte() (byte, error)
		Slice(int) (netpoll.Reader, error)
		Release() error
		Len() int
	}
	frozenWriter interface {
		Malloc(int) ([]byte, error)
		WriteString(string) (int, error)
		WriteBinary([]byte) (int, error)
		WriteByte(byte) error
		WriteDirect([]byte, int) error
		MallocAck(int) error
		Append(netpoll.Writer) error
		Flush() error
		MallocLen() int
	}
	frozenReadWriter interface {
		frozenReader
		frozenWriter
	}
	frozenConn interface {
		net.Conn
		Fd() int
	}
	frozenListener interface {
		net.Listener
		Fd() int
	}
	frozenDialer interface {
		DialConnection(string, string, time.Duration) (netpoll.Connection, error)
		DialTimeout(string, string, time.Duration) (net.Conn, error)
	}
)

var (
	_ netpoll.Connection = frozenConnection(netpoll.Connection(nil))
	_ netpoll.Reader     = frozenReader(netpoll.Reader(nil))
	_ netpoll.Writer     = frozenWriter(netpoll.Writer(nil))
	_ netpoll.ReadWriter = frozenReadWriter(netpoll.ReadWriter(nil))
	_ netpoll.Conn       = frozenConn(netpoll.Conn(nil))
	_ netpoll.Listener   = frozenListener(netpoll.Listener(nil))
	_ netpoll.Dialer     = frozenDialer(netpoll.Dialer(nil))

	// Their tests pass the bare constants as errors.
	_ = []error{netpoll.ErrConnClosed, netpoll.ErrReadTimeout, netpoll.ErrEOF}
)

func TestFrameworkClosesASliceAndNotItsConnection(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "abcd")
	child, err := c.Reader().Slice(2)
	require.NoError(t, err)
	require.NoError(t, child.(io.Closer).Close())
	assert.Zero(t, child.Len())
	assert.True(t, c.IsActive())
	testkit.ExpectNext(t, c.Reader(), "cd")
}

func TestFrameworkSeesOneConnectionValueEverywhere(t *testing.T) {
	seen := make(chan netpoll.Connection, 5)
	on := func(_ context.Context, c netpoll.Connection) error { seen <- c; return c.Reader().Skip(1) }
	opts := []netpoll.Option{
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			seen <- c
			_ = c.SetOnRequest(on)
			_ = c.AddCloseCallback(func(c netpoll.Connection) error { seen <- c; return nil })
			return nil
		}),
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context { seen <- c; return ctx }),
		netpoll.WithOnDisconnect(func(_ context.Context, c netpoll.Connection) { seen <- c }),
	}
	dialled, dialledPeer := testkit.CheckedPair(t, opts...)
	count := func(peer net.Conn) map[netpoll.Connection]int {
		testkit.Send(t, peer, "x")
		require.NoError(t, peer.Close())
		keys := map[netpoll.Connection]int{}
		for i := 0; i < cap(seen); i++ {
			keys[testkit.Await(t, seen)]++
		}
		return keys
	}
	assert.Equal(t, 5, count(dialledPeer)[dialled])
	assert.Len(t, count(testkit.DialNet(t, testkit.Serve(t, nil, opts...).Addr)), 1)
}

func TestFrameworkErrorsOfAShortRead(t *testing.T) {
	for name, end := range map[string]func(testing.TB, net.Conn){"FIN": testkit.CloseWrite, "reset": testkit.Reset} {
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			end(t, peer)
			for method, read := range sizedReads {
				_, err := read(c.Reader(), 1)
				require.ErrorIs(t, err, netpoll.ErrEOF, method)
				assert.ErrorIs(t, err, netpoll.ErrConnClosed, method)
				assert.NotErrorIs(t, err, io.EOF, method)
				assert.NotContains(t, err.Error(), "timeout", method)
			}
		})
	}
}

func TestFrameworkErrorsOfAFailedWrite(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "early reply")
	testkit.AwaitLen(t, c, 11)
	flushed := testkit.GoOverflow(c)
	testkit.Expect(t, peer, testkit.Overflow()[:1])
	testkit.Reset(t, peer)
	flushErr := testkit.Await(t, flushed)
	assert.ErrorContains(t, flushErr, "when flush")
	_, writeErr := c.Write([]byte("x"))
	for _, err := range []error{flushErr, writeErr} {
		require.ErrorIs(t, err, netpoll.ErrConnClosed)
		assert.Implements(t, (*net.Error)(nil), err)
		assert.NotContains(t, err.Error(), "timeout")
	}
	testkit.ExpectNext(t, c.Reader(), "early reply")
}

func TestFrameworkErrorsOfAReadTimeout(t *testing.T) {
	c, _ := testkit.CheckedPair(t)
	require.NoError(t, c.SetReadTimeout(1))
	_, peekErr := c.Reader().Peek(1)
	for _, err := range []error{peekErr, testkit.Await(t, testkit.GoRead(c))} {
		requireNetTimeout(t, err, netpoll.ErrReadTimeout)
		assert.ErrorContains(t, err, "timeout")
		assert.NotErrorIs(t, err, netpoll.ErrConnClosed)
		assert.False(t, errors.As(err, new(*net.OpError)), "Hertz would answer 408")
	}
}

// eachWriter checks what encode sends through a LinkBuffer and through a connection.
func eachWriter(t *testing.T, want string, encode func(w netpoll.Writer)) {
	t.Helper()
	b := netpoll.NewLinkBuffer()
	c, peer := testkit.CheckedPair(t)
	for _, w := range []netpoll.Writer{b, c.Writer()} {
		encode(w)
		require.NoError(t, w.Flush())
	}
	testkit.SameBytes(t, []byte(want), b.Bytes())
	require.NoError(t, c.Close())
	testkit.Expect(t, peer, want)
	testkit.ExpectClosed(t, peer)
}

func TestFrameworkThriftEncoding(t *testing.T) {
	eachWriter(t, "abXYZcUVde", func(w netpoll.Writer) {
		b, err := w.Malloc(10)
		require.NoError(t, err)
		m := w.MallocLen()
		copy(b, "ab")
		require.NoError(t, w.WriteDirect([]byte("XYZ"), 8))
		b[2] = 'c'
		require.NoError(t, w.WriteDirect([]byte("UV"), 7))
		copy(b[3:], "de")
		require.NoError(t, w.MallocAck(m))
	})
}

func TestFrameworkFillsLengthFieldsLast(t *testing.T) {
	body := testkit.Pattern(10_000)
	eachWriter(t, "\x27\x14head"+string(body), func(w netpoll.Writer) {
		length, err := w.Malloc(2)
		require.NoError(t, err)
		start := w.MallocLen()
		head, err := w.Malloc(4)
		require.NoError(t, err)
		testkit.Pend(t, w, body[:4000])
		testkit.Pend(t, w, body[4000:])
		_ = append(head[:0], "head"...)
		binary.BigEndian.PutUint16(length, uint16(w.MallocLen()-start))
	})
}

func TestFrameworkAppendsWithWriteDirect(t *testing.T) {
	long := testkit.Pattern(5000)
	eachWriter(t, "0a1"+string(long)+"23b", func(w netpoll.Writer) {
		require.NoError(t, w.WriteDirect([]byte("0"), 0))
		a, err := w.Malloc(1)
		require.NoError(t, err)
		require.NoError(t, w.WriteDirect([]byte("1"), 0))
		testkit.Pend(t, w, long)
		require.NoError(t, errors.Join(w.WriteDirect([]byte("2"), 0), w.WriteDirect([]byte("3"), 0), w.WriteByte('b')))
		a[0] = 'a'
	})
}

func TestFrameworkReusesMemoryOnceFlushOrWriteReturns(t *testing.T) {
	const size = 4 << 20
	c, peer := testkit.CheckedPair(t)
	sent := testkit.Go(func() error {
		reused := make([]byte, size)
		copy(reused, testkit.Overflow())
		_, pendErr := c.Writer().WriteBinary(reused)
		flushErr := c.Writer().Flush()
		copy(reused, testkit.Overflow()[size:])
		_, writeErr := c.Write(reused)
		clear(reused)
		return errors.Join(pendErr, flushErr, writeErr)
	})
	testkit.Expect(t, peer, testkit.Overflow()[:2*size])
	require.NoError(t, testkit.Await(t, sent))
}

func TestFrameworkKeepsViewsOfDroppedBuffers(t *testing.T) {
	data := testkit.Pattern(3000)
	whole := bufferOf(t, data).Bytes()
	parent := bufferOf(t, data)
	child, err := parent.Slice(len(data))
	require.NoError(t, err)
	peeked, err := child.Peek(len(data))
	require.NoError(t, errors.Join(err, parent.Close()))
	for i := 0; i < 3; i++ {
		runtime.GC()
		soilPool()
	}
	testkit.SameBytes(t, data, whole)
	testkit.SameBytes(t, data, peeked)
}

func TestFrameworkOnlyPeeksAndSlices(t *testing.T) {
	const size = 10_000
	c, peer := testkit.CheckedPair(t)
	data := testkit.Overflow()[:1600*size]
	before := netpoll.ReadStats().BufferBytes
	sent := testkit.Go(func() error { _, err := peer.Write(data); return err })
	var last netpoll.Reader
	for at := 0; at < len(data); at += size {
		if last != nil {
			require.NoError(t, last.(io.Closer).Close())
		}
		_, err := c.Reader().Peek(4)
		require.NoError(t, err)
		last, err = c.Reader().Slice(size)
		require.NoError(t, err)
	}
	require.NoError(t, testkit.Await(t, sent))
	assert.Less(t, netpoll.ReadStats().BufferBytes-before, int64(len(data)/4), "Slice must free what was consumed")

	require.NoError(t, c.Close())
	soilPool()
	testkit.SameBytes(t, data[len(data)-size:], testkit.Await(t, testkit.Go(last.(*netpoll.LinkBuffer).Bytes)))
}

func TestFrameworkPeeksOneByteFurtherEachTime(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	r, data := c.Reader(), testkit.Pattern(100_000)
	for n := 0; n < len(data); n += 1000 {
		testkit.Send(t, peer, data[n:n+1000])
		_, err := r.Peek(n + 1)
		require.NoError(t, err)
		got, err := r.Peek(r.Len())
		require.NoError(t, err)
		testkit.SameBytes(t, data[:len(got)], got)
	}
	require.NoError(t, peer.Close())
	_, err := r.Peek(len(data) + 1)
	require.ErrorIs(t, err, netpoll.ErrEOF)
	got, err := r.Peek(r.Len())
	require.NoError(t, err)
	testkit.SameBytes(t, data, got)
}

func TestFrameworkMixesReadAndReleaseFreely(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "abcdef")
	head, err := c.Reader().Peek(4)
	require.NoError(t, errors.Join(err, c.Reader().Skip(2)))
	testkit.Expect(t, c, "cdef")
	assert.Equal(t, "abcd", string(head))

	testkit.Pend(t, c.Writer(), "reply")
	require.NoError(t, c.Reader().Release())
	soilPool()
	require.NoError(t, errors.Join(c.Writer().Flush(), c.Close(), c.Reader().Release()))
	testkit.Expect(t, peer, "reply")
}

func TestFrameworkSharesALinkBufferWithoutSynchronising(t *testing.T) {
	b := netpoll.NewLinkBuffer()
	go func() {
		_, _ = b.WriteString("abc")
		_ = b.Flush()
	}()
	testkit.Eventually(t, func() bool { return string(b.Bytes()) == "abc" }, "the other goroutine's write")
	testkit.ExpectNext(t, b, "abc")
}

func TestFrameworkHandlersLastAsLongAsTheirConnections(t *testing.T) {
	testkit.CheckLeaks(t)
	server := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		// As in ttstream, another goroutine reads, writes and closes.
		return <-testkit.Go(func() error {
			for {
				if _, err := c.Reader().Peek(1); err != nil {
					return c.Close()
				}
				_ = testkit.Echo(ctx, c)
			}
		})
	})
	clients := make([]net.Conn, 100)
	for i := range clients {
		clients[i] = testkit.DialNet(t, server.Addr)
		testkit.RoundTrip(t, clients[i], "first")
	}
	for i, c := range clients {
		testkit.RoundTrip(t, c, strconv.Itoa(i))
	}
}

func TestFrameworkLearnsOfFINWhileItsHandlerIsBusy(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	released, release := testkit.Gate(t)
	server := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		assert.NoError(t, c.(disconnectSetter).SetOnDisconnect(d.onDisconnect))
		return d.onByteThen(released)(ctx, c)
	}, d.closes())
	peer := testkit.DialNet(t, server.Addr)
	testkit.Send(t, peer, "a")
	d.expect(t, "a")
	require.NoError(t, peer.Close())
	d.expect(t, "disconnect")
	release()
	d.expect(t, "closed")
}

func TestFrameworkHandlesOneMessageACall(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	server := testkit.Serve(t, d.onByte, d.closes())
	for i := 0; i < 20; i++ {
		oneWay := testkit.Dial(t, server.Addr)
		testkit.Send(t, oneWay, "abc")
		require.NoError(t, oneWay.Close())
		d.expect(t, "a", "b", "c", "closed")
	}
}

func TestFrameworkGetsNoRequestAfterClose(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	server := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		return errors.Join(d.onByte(ctx, c), c.Close())
	}, d.closes())
	testkit.Send(t, testkit.DialNet(t, server.Addr), "abc")
	d.expect(t, "a", "closed")
	d.quiet(t)
}

func TestFrameworkSharesUnlockedStateBetweenCallbacks(t *testing.T) {
	const clients, requests = 20, 10
	testkit.CheckLeaks(t)
	recycled := make(chan int, 2*clients)
	server := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		*ctx.Value(stageKey{}).(*int)++
		return testkit.Echo(ctx, c)
	}, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		calls := new(int)
		_ = c.AddCloseCallback(func(netpoll.Connection) error { recycled <- *calls; return nil })
		*calls = 100
		return context.WithValue(context.Background(), stageKey{}, calls)
	}))
	for i := 0; i < clients; i++ {
		c := testkit.DialNet(t, server.Addr)
		for j := 0; j < requests; j++ {
			testkit.RoundTrip(t, c, "x")
		}
		require.NoError(t, c.Close())
		require.Equal(t, 100+requests, testkit.Await(t, recycled))
	}
	testkit.Quiet(t, recycled, "second close callback")
}

func TestFrameworkCloseCallbackClosesTheConnectionAndItsQueue(t *testing.T) {
	for name, fail := range map[string]func(c netpoll.Connection, peer net.Conn, queue *mux.ShardQueue){
		"peer closes": func(_ netpoll.Connection, peer net.Conn, _ *mux.ShardQueue) { _ = peer.Close() },
		"the queue's Flush fails": func(c netpoll.Connection, _ net.Conn, queue *mux.ShardQueue) {
			_ = c.SetWriteTimeout(testkit.Briefly)
			for i := 0; i < 4; i++ {
				request := bufferOf(t, testkit.Overflow())
				queue.Add(func() (netpoll.Writer, bool) { return request, false })
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			d, queue := newDiary(), mux.NewShardQueue(mux.ShardSize, c)
			require.NoError(t, c.SetOnRequest(d.onByte))
			require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
			require.NoError(t, c.AddCloseCallback(func(c netpoll.Connection) error { return errors.Join(c.Close(), queue.Close()) }))
			fail(c, peer, queue)
			d.expect(t, "closed")
		})
	}
}

func TestFrameworkClosesWhileAnotherGoroutineReads(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	data := testkit.Pattern(3000)
	testkit.Send(t, peer, data)
	held := testkit.ExpectNext(t, c.Reader(), data)
	read := goSkip(c, 1)
	require.NoError(t, testkit.Await(t, testkit.Go(c.Close)))
	require.ErrorIs(t, testkit.Await(t, read), netpoll.ErrConnClosed)
	soilPool()
	testkit.SameBytes(t, data, held)
}

func TestFrameworkPoolFindsDirtyAndDeadConnectionsWithoutReading(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "used")
	testkit.ExpectNext(t, c.Reader(), "used")
	testkit.Send(t, peer, "stray")
	testkit.AwaitLen(t, c, 5)
	assert.True(t, c.IsActive())
	require.NoError(t, peer.Close())
	testkit.AwaitInactive(t, c)
}

func TestFrameworkSetsTheLongestTimeout(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, errors.Join(c.SetReadTimeout(math.MaxInt64), c.SetWriteTimeout(math.MaxInt64)))
	read, flushed := goSkip(c, 1), testkit.GoOverflow(c)
	testkit.Quiet(t, read, "timeout")
	require.NoError(t, c.SetDeadline(time.Time{}))
	testkit.Quiet(t, flushed, "timeout")
	testkit.Send(t, peer, "x")
	require.NoError(t, testkit.Await(t, read))
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = c.SetReadTimeout(time.Second) }))
}

func TestFrameworkClosesItsListenerBeforeShutdown(t *testing.T) {
	testkit.CheckLeaks(t)
	original := testkit.ListenNet(t, "tcp")
	converted, err := netpoll.ConvertListener(testkit.ListenNet(t, "tcp"))
	require.NoError(t, err)
	for _, ln := range []net.Listener{converted, original} {
		server := testkit.ServeOn(t, ln, testkit.Echo, netpoll.WithIdleTimeout(time.Minute))
		c := testkit.DialNet(t, server.Addr)
		testkit.RoundTrip(t, c, "before")
		require.NoError(t, ln.Close())
		if ln == converted {
			require.NoError(t, testkit.Await(t, server.Served))
		}
		testkit.RoundTrip(t, c, "after")
		require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, server)))
		testkit.ExpectClosed(t, c)
	}
}

func TestFrameworkStopsAtOnceWithAnExpiredContext(t *testing.T) {
	testkit.CheckLeaks(t)
	d := newDiary()
	released, release := testkit.Gate(t)
	defer release()
	server := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		if c.Reader().Len() == 1 {
			return d.onByteThen(released)(ctx, c)
		}
		return testkit.Echo(ctx, c)
	})
	idle, busy := testkit.DialNet(t, server.Addr), testkit.DialNet(t, server.Addr)
	testkit.RoundTrip(t, idle, "idle")
	testkit.Send(t, busy, "a")
	d.expect(t, "a")

	expired, cancel := context.WithCancel(context.Background())
	cancel()
	assert.Same(t, expired.Err(), server.Shutdown(expired))
	require.NoError(t, testkit.Await(t, server.Served))
	testkit.ExpectClosed(t, idle)
}
