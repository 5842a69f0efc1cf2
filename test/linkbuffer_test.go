package test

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

func TestLinkBufferStartsEmpty(t *testing.T) {
	for _, hint := range [][]int{nil, {0}, {-1}, {1}, {1 << 16}, {math.MaxInt}, {math.MinInt}} {
		b := netpoll.NewLinkBuffer(hint...)
		assert.True(t, b.IsEmpty())
		assert.Zero(t, b.MallocLen())
		assert.Empty(t, b.Bytes())
		assert.Empty(t, b.GetBytes(nil))
		_, err := b.ReadByte()
		assert.Error(t, err)

		testkit.Pend(t, b, "abc")
		assert.True(t, b.IsEmpty(), "pending bytes are not readable")
		require.NoError(t, b.Flush())
		testkit.ExpectNext(t, b, "abc")
	}
}

func TestLinkBufferImpossibleLengths(t *testing.T) {
	b := bufferOf(t, "abc")
	testkit.Pend(t, b, "de")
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
		got := testkit.ExpectNext(t, bufferOf(t, input), input)
		assert.Equal(t, aliased, &got[0] == &input[0], "%d bytes", size)
	}
	assert.Equal(t, 4096, netpoll.BinaryInplaceThreshold)

	b, input := netpoll.NewLinkBuffer(), []byte("x")
	require.NoError(t, b.WriteDirect(input, 0))
	require.NoError(t, b.Flush())
	assert.Same(t, &input[0], &testkit.ExpectNext(t, b, "x")[0], "WriteDirect aliases at any size")
}

func TestLinkBufferMallocAckZeroDropsAllPending(t *testing.T) {
	b := bufferOf(t, "kept")
	testkit.Pend(t, b, "short")
	testkit.Pend(t, b, testkit.Pattern(5000))
	require.NoError(t, b.WriteDirect([]byte("insert"), 5002))
	require.NoError(t, b.MallocAck(0))
	assert.Zero(t, b.MallocLen())
	testkit.Pend(t, b, "!")
	require.NoError(t, b.Flush())
	assert.Equal(t, "kept!", string(b.Bytes()))
}

func TestLinkBufferAppend(t *testing.T) {
	b, other := bufferOf(t, "a"), bufferOf(t, "-cd")
	testkit.Pend(t, b, "b")
	require.NoError(t, other.Skip(1))
	testkit.Pend(t, other, "efg")

	require.NoError(t, b.Append(other))
	assert.Equal(t, 1, b.Len(), "nothing is readable before Flush")
	assert.Equal(t, 4, b.MallocLen(), "only the pending part counts")
	assert.Zero(t, other.Len())
	assert.Zero(t, other.MallocLen())
	assert.NoError(t, other.Release())
	assert.NoError(t, other.Close())
	soilPool()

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
	testkit.Pend(t, b, "pending")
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
	testkit.Pend(t, b, "de")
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
	soilPool()
	assert.Same(t, &first[0], &testkit.ExpectNext(t, grandchild, data[:1000])[0], "Slice copied")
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
	soilPool()
	for i, p := range held {
		testkit.SameBytes(t, data[3000*i:][:6000+i], p)
	}
}

func TestLinkBufferPeeksDoNotPileUp(t *testing.T) {
	data, b := testkit.Pattern(256<<10), netpoll.NewLinkBuffer()
	var last []byte
	allocated := testkit.AllocatedBy(func() {
		for n := 0; n < len(data); n += 256 {
			testkit.Pend(t, b, data[n:n+256])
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
		testkit.ExpectNext(t, r, rest[:n])
		require.NoError(t, r.Release())
		rest = rest[n:]
	}
	require.NoError(t, testkit.Await(t, written))
	assert.Zero(t, b.Len())
}
