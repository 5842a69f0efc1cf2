package netpoll_test

import (
	"bytes"
	"io"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// bufferOf returns a LinkBuffer in which the pieces are readable. Long pieces
// are aliased, so each lies in a block of its own.
func bufferOf[T string | []byte](tb testing.TB, pieces ...T) *netpoll.LinkBuffer {
	tb.Helper()
	b := netpoll.NewLinkBuffer()
	for _, piece := range pieces {
		pend(tb, b, piece)
	}
	require.NoError(tb, b.Flush())
	return b
}

// pend writes data without flushing it.
func pend[T string | []byte](tb testing.TB, w netpoll.Writer, data T) {
	tb.Helper()
	n, err := w.WriteBinary([]byte(data))
	require.NoError(tb, err)
	require.Equal(tb, len(data), n)
}

// expectNext consumes len(want) bytes, compares them and returns the loan.
func expectNext[T string | []byte](tb testing.TB, r netpoll.Reader, want T) []byte {
	tb.Helper()
	got, err := r.Next(len(want))
	require.NoError(tb, err)
	testkit.SameBytes(tb, []byte(want), got)
	return got
}

// scribbleOnPool overwrites recently freed blocks, which exposes one freed too early.
func scribbleOnPool(tb testing.TB) {
	tb.Helper()
	b := netpoll.NewLinkBuffer()
	for size := 256; size <= 128<<10; size *= 2 {
		for i := 0; i < 4; i++ {
			p, err := b.Malloc(size)
			require.NoError(tb, err)
			clear(p)
		}
	}
	require.NoError(tb, b.Close())
}

// heapAllocatedBy returns the bytes that the process allocates while f runs.
func heapAllocatedBy(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// sizedReads are the Reader methods that take a length, reduced to the size of their result.
var sizedReads = map[string]func(r netpoll.Reader, n int) (int, error){
	"Next":       func(r netpoll.Reader, n int) (int, error) { p, err := r.Next(n); return len(p), err },
	"Peek":       func(r netpoll.Reader, n int) (int, error) { p, err := r.Peek(n); return len(p), err },
	"Skip":       func(r netpoll.Reader, n int) (int, error) { return 0, r.Skip(n) },
	"ReadString": func(r netpoll.Reader, n int) (int, error) { s, err := r.ReadString(n); return len(s), err },
	"ReadBinary": func(r netpoll.Reader, n int) (int, error) { p, err := r.ReadBinary(n); return len(p), err },
	"Slice": func(r netpoll.Reader, n int) (int, error) {
		child, err := r.Slice(n)
		if err != nil {
			return 0, err
		}
		return child.Len(), child.(io.Closer).Close()
	},
}

// checkImpossibleLengths wants r to hold "abc", and leaves it so.
func checkImpossibleLengths(t *testing.T, r netpoll.Reader, tooLong ...int) {
	t.Helper()
	for name, read := range sizedReads {
		for _, n := range []int{0, -1, math.MinInt} {
			got, err := read(r, n)
			assert.NoError(t, err, "%s(%d)", name, n)
			assert.Zero(t, got, "%s(%d)", name, n)
		}
		for _, n := range tooLong {
			allocated := heapAllocatedBy(func() {
				got, err := read(r, n)
				assert.Error(t, err, "%s(%d)", name, n)
				assert.Zero(t, got, "%s(%d)", name, n)
			})
			assert.Less(t, allocated, int64(1<<20), "%s(%d) allocated ahead of the data", name, n)
		}
		require.Equal(t, 3, r.Len(), "%s consumed", name)
	}
}

func TestLinkBufferStartsEmpty(t *testing.T) {
	for _, hint := range [][]int{nil, {0}, {-1}, {1}, {1 << 16}, {math.MaxInt}, {math.MinInt}} {
		b := netpoll.NewLinkBuffer(hint...)
		assert.True(t, b.IsEmpty())
		assert.Zero(t, b.MallocLen())
		assert.Empty(t, b.Bytes())
		assert.Empty(t, b.GetBytes(nil))
		_, err := b.ReadByte()
		assert.Error(t, err)

		pend(t, b, "abc")
		assert.True(t, b.IsEmpty(), "pending bytes are not readable")
		require.NoError(t, b.Flush())
		expectNext(t, b, "abc")
	}
}

func TestLinkBufferImpossibleLengths(t *testing.T) {
	b := bufferOf(t, "abc")
	pend(t, b, "de")
	checkImpossibleLengths(t, b, 4, 1<<30, math.MaxInt)

	for _, n := range []int{0, -1, math.MinInt} {
		p, err := b.Malloc(n)
		assert.NoError(t, err)
		assert.Nil(t, p)
	}
	for _, n := range []int{1<<30 + 1, math.MaxInt} {
		_, err := b.Malloc(n)
		assert.Error(t, err, "Malloc(%d)", n)
	}
	assert.Error(t, b.MallocAck(-1))
	assert.Error(t, b.MallocAck(3))
	assert.Error(t, b.MallocAck(math.MaxInt))
	assert.NoError(t, b.WriteDirect([]byte("x"), -1))
	assert.NoError(t, b.WriteDirect(nil, 1))
	assert.Error(t, b.WriteDirect([]byte("x"), 3))
	assert.Error(t, b.WriteDirect([]byte("x"), math.MaxInt))

	require.NoError(t, b.Flush())
	assert.Equal(t, "abcde", string(b.Bytes()))
}

func TestLinkBufferCopiesShortInputAndAliasesLong(t *testing.T) {
	for size, aliased := range map[int]bool{1: false, 4096: false, 4097: true} {
		input := testkit.Pattern(size)
		got := expectNext(t, bufferOf(t, input), input)
		assert.Equal(t, aliased, &got[0] == &input[0], "%d bytes", size)
	}
	assert.Equal(t, 4096, netpoll.BinaryInplaceThreshold)

	b, input := netpoll.NewLinkBuffer(), []byte("x")
	require.NoError(t, b.WriteDirect(input, 0))
	require.NoError(t, b.Flush())
	assert.Same(t, &input[0], &expectNext(t, b, "x")[0], "WriteDirect aliases at any size")
}

func TestLinkBufferMallocAckZeroDropsAllPending(t *testing.T) {
	b := bufferOf(t, "kept")
	pend(t, b, "short")
	pend(t, b, testkit.Pattern(5000))
	require.NoError(t, b.WriteDirect([]byte("insert"), 5002))
	require.NoError(t, b.MallocAck(0))
	assert.Zero(t, b.MallocLen())
	pend(t, b, "!")
	require.NoError(t, b.Flush())
	assert.Equal(t, "kept!", string(b.Bytes()))
}

func TestLinkBufferAppend(t *testing.T) {
	b, other := bufferOf(t, "a"), bufferOf(t, "-cd")
	pend(t, b, "b")
	require.NoError(t, other.Skip(1))
	pend(t, other, "efg")

	require.NoError(t, b.Append(other))
	assert.Equal(t, 1, b.Len(), "nothing is readable before Flush")
	assert.Equal(t, 4, b.MallocLen(), "only the pending part counts")
	assert.Zero(t, other.Len())
	assert.Zero(t, other.MallocLen())
	assert.NoError(t, other.Release())
	assert.NoError(t, other.Close())
	scribbleOnPool(t)

	assert.NoError(t, b.Append(nil))
	assert.NoError(t, b.Append((*netpoll.LinkBuffer)(nil)))
	assert.NoError(t, b.WriteBuffer(nil))
	assert.NoError(t, b.Append(netpoll.NewLinkBuffer()))
	assert.Error(t, b.Append(struct{ netpoll.Writer }{bufferOf(t, "x")}))
	_ = b.Append(b) // refused or ignored; either way it must not hang or lose bytes
	require.NoError(t, b.WriteBuffer(bufferOf(t, "h")))

	require.NoError(t, b.Flush())
	assert.Equal(t, "abcdefgh", string(b.Bytes()))
}

func TestLinkBufferGetBytes(t *testing.T) {
	data := testkit.Pattern(15_000)
	b := bufferOf(t, data[:5000], data[5000:10_000], data[10_000:])
	pend(t, b, "pending")
	require.NoError(t, b.Skip(1))

	testkit.SameBytes(t, data[1:], bytes.Join(b.GetBytes(nil), nil))
	testkit.SameBytes(t, data[1:], bytes.Join(b.GetBytes(make([][]byte, 8)), nil))
	room := make([][]byte, 2, 8)
	views := b.GetBytes(room)
	testkit.SameBytes(t, data[1:10_000], bytes.Join(views, nil))
	assert.Same(t, &data[1], &room[0][0], "views are stored in the argument")
	assert.Equal(t, len(data)-1, b.Len())
}

func TestLinkBufferClose(t *testing.T) {
	b := bufferOf(t, "abc")
	pend(t, b, "de")
	for i := 0; i < 2; i++ {
		require.NoError(t, b.Close())
		assert.Zero(t, b.Len())
		assert.Zero(t, b.MallocLen())
		assert.NoError(t, b.Release())
	}
	_, err := b.Next(1)
	assert.Error(t, err)
	assert.NotPanics(t, func() {
		_, _ = b.Malloc(1)
		_, _ = b.WriteString("x")
		_ = b.WriteDirect([]byte("x"), 0)
		_ = b.Flush()
	})
}

func TestLinkBufferSliceSharesAndOutlives(t *testing.T) {
	data := testkit.Pattern(3000)
	parent := bufferOf(t, data)
	first, err := parent.Peek(1)
	require.NoError(t, err)
	child, err := parent.Slice(2000)
	require.NoError(t, err)
	require.IsType(t, parent, child)
	grandchild, err := child.Slice(1000)
	require.NoError(t, err)

	require.NoError(t, parent.Close())
	require.NoError(t, child.(io.Closer).Close())
	scribbleOnPool(t)
	assert.Same(t, &first[0], &expectNext(t, grandchild, data[:1000])[0], "Slice copied")
}

func TestLinkBufferHeldPeekIsNeverOverwritten(t *testing.T) {
	data := testkit.Pattern(20_000)
	b := bufferOf(t, data[:5000], data[5000:10_000], data[10_000:])
	var held [3][]byte
	for i := range held {
		var err error
		held[i], err = b.Peek(6000 + i)
		require.NoError(t, err)
		require.NoError(t, b.Skip(3000))
	}
	scribbleOnPool(t)
	for i, p := range held {
		testkit.SameBytes(t, data[3000*i:][:6000+i], p)
	}
}

func TestLinkBufferPeeksDoNotPileUp(t *testing.T) {
	data, b := testkit.Pattern(256<<10), netpoll.NewLinkBuffer()
	var last []byte
	allocated := heapAllocatedBy(func() {
		for n := 0; n < len(data); n += 256 {
			pend(t, b, data[n:n+256])
			require.NoError(t, b.Flush())
			_, err := b.Peek(b.Len() - 1)
			require.NoError(t, err)
			last, err = b.Peek(b.Len())
			require.NoError(t, err)
		}
	})
	testkit.SameBytes(t, data, last)
	assert.Less(t, allocated, int64(16*len(data)), "a copy for each Peek would be 1000 times the data")
}

func TestLinkBufferOneReaderOneWriter(t *testing.T) {
	data, b := testkit.Pattern(2<<20), netpoll.NewLinkBuffer()
	written := testkit.Go(func() (err error) {
		for rest, i := data, 0; len(rest) > 0 && err == nil; i++ {
			n := min(len(rest), 1+i*i%6000)
			if i%2 == 0 {
				_, err = b.WriteBinary(rest[:n])
			} else {
				_, err = netpoll.NewIOWriter(b).Write(rest[:n])
			}
			rest = rest[n:]
			runtime.Gosched()
		}
		_ = b.Flush()
		return err
	})

	for rest, i := data, 0; len(rest) > 0; i++ {
		n := min(len(rest), 1+i*i%9000)
		testkit.Eventually(t, func() bool { return b.Len() >= n }, "the writer")
		var r netpoll.Reader = b
		if i%3 == 0 {
			var err error
			r, err = b.Slice(n)
			require.NoError(t, err)
		}
		expectNext(t, r, rest[:n])
		require.NoError(t, r.Release())
		rest = rest[n:]
	}
	require.NoError(t, testkit.Await(t, written))
	assert.Zero(t, b.Len())
}
