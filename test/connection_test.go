package test

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestConnectionMethodSet(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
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
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		r := c.Reader()
		testkit.Send(t, peer, "line\nabcdefgh")
		testkit.AwaitLen(t, c, 13)
		line, _ := r.Until('\n')
		peeked, _ := r.Peek(2)
		first, _ := r.ReadByte()
		text, _ := r.ReadString(2)
		require.NoError(t, r.Skip(1))
		copied, _ := r.ReadBinary(2)

		sent := testkit.Go(func() error { _, err := peer.Write(body); return err })
		testkit.ExpectNext(t, r, append([]byte("gh"), body[:2<<20]...))
		assert.Equal(t, []string{"line\n", "ab", "a"}, []string{string(line), string(peeked), string(first)})
		child, err := r.Slice(1 << 20)
		require.NoError(t, err)
		require.NoError(t, testkit.Await(t, sent))

		require.NoError(t, r.Release())
		require.NoError(t, c.Close())
		soilPool()
		assert.Equal(t, []string{"bc", "ef"}, []string{text, string(copied)})
		testkit.ExpectNext(t, child, body[2<<20:])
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
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "abc")
	testkit.AwaitLen(t, c, 3)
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
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		w := c.Writer()
		require.NoError(t, w.Flush(), "with nothing to send")
		head, err := w.Malloc(2)
		require.NoError(t, err)
		require.NoError(t, w.WriteDirect([]byte("-"), 1))
		require.NoError(t, w.WriteByte('c'))
		_, err = w.WriteString("de??")
		require.NoError(t, err)
		require.NoError(t, w.MallocAck(6))
		testkit.Pend(t, w, long)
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
	c, peer := testkit.CheckedPair(t)
	data := testkit.Pattern(3 * 2500)
	for i := 0; i < len(data); i += 3 {
		require.NoError(t, c.Writer().WriteDirect(data[i:i+3], 0))
	}
	require.NoError(t, c.Writer().Flush())
	testkit.Expect(t, peer, data)
}

func TestUntilReturnsWhatIsBufferedWithItsError(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "slow")
	testkit.AwaitLen(t, c, 4)
	require.NoError(t, c.SetReadTimeout(testkit.Briefly))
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

func TestReadLeavesLoansValid(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "held")
	held := testkit.ExpectNext(t, c.Reader(), "held")
	for i := 0; i < 8; i++ {
		testkit.Send(t, peer, testkit.Overflow()[:20_000])
		testkit.Expect(t, c, testkit.Overflow()[:20_000])
	}
	soilPool()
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

// io.WriteString and bufio find WriteString on a net.Conn, and never call Flush.
func TestStringsAreSentByTheConnectionAndGatheredByItsWriter(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		_, err := io.WriteString(c, "a")
		require.NoError(t, errors.Join(err, c.(io.ByteWriter).WriteByte('b')))
		testkit.Expect(t, peer, "ab")

		_, err = c.Writer().WriteString("c")
		require.NoError(t, errors.Join(err, c.Writer().WriteByte('d')))
		_, err = io.WriteString(c, "e") // joins the pending bytes
		require.NoError(t, err)
		assert.Equal(t, 3, c.Writer().MallocLen())
		require.NoError(t, c.Writer().Flush())
		testkit.Expect(t, peer, "cde")

		long := strings.Repeat("past bufio's buffer ", 250)
		buffered := bufio.NewWriter(c)
		_, err = buffered.WriteString(long)
		require.NoError(t, errors.Join(err, buffered.Flush()))
		testkit.Expect(t, peer, long)

		_, err = io.Copy(netpoll.NewIOWriter(c.Writer()), strings.NewReader("copied"))
		require.NoError(t, errors.Join(err, c.(io.ByteWriter).WriteByte('.')))
		testkit.Expect(t, peer, "copied.")

		w := c.Writer()
		require.NoError(t, w.WriteByte('-'))
		require.NoError(t, c.(io.ByteWriter).WriteByte('-'))
		require.Equal(t, 2, w.MallocLen())
		require.NoError(t, w.MallocAck(0))
		_, err = w.WriteString("kept, dropped")
		require.NoError(t, errors.Join(err, w.MallocAck(len("kept")), netpoll.CloseWrite(c)))
		testkit.ExpectRest(t, peer, []byte("kept"))
	})
}

func TestFlushReturnsOnceTheKernelHasEveryByte(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		want := testkit.Pattern(testkit.PastKernelBuffers)
		lent := append([]byte(nil), want...)
		flushed := testkit.Go(func() error {
			defer c.Close() // drops whatever is still in the library's memory
			defer clear(lent)
			return testkit.FlushBytes(c, lent)
		})
		testkit.Quiet(t, flushed, "end of Flush")
		testkit.ExpectRest(t, peer, want)
		require.NoError(t, testkit.Await(t, flushed))
	})
}
