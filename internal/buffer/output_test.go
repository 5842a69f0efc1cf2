package buffer

import (
	"bytes"
	"math/rand"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// An outputModel does to plain slices whatever it does to an Output, and to the Queue that keeps what is unsent.
type outputModel struct {
	t             *testing.T
	rng           *rand.Rand
	q             Output
	queue         Queue
	kept, pending []byte
	aliased       [][]byte // the caller's memory, which it reuses after each send
}

func TestOutputAgainstModel(t *testing.T) { eachSeed(t, runOutputModel) }

func runOutputModel(t *testing.T, rng *rand.Rand) {
	m := &outputModel{t: t, rng: rng}
	for step := 0; step < 200; step++ {
		total := len(m.kept) + len(m.pending)
		switch rng.Intn(12) {
		case 0:
			m.send(total)
		case 1:
			m.send(rng.Intn(total + 1))
		case 2:
			m.abandon()
		case 3:
			p := someNoise(rng)
			m.queue.Write(m.callersMemory(p))
			m.kept = append(m.kept, p...)
		default:
			m.write()
		}
		m.check()
	}
	m.send(len(m.kept) + len(m.pending))
	m.check()
}

// callersMemory returns a copy of p that is overwritten after the next send.
func (m *outputModel) callersMemory(p []byte) []byte {
	p = bytes.Clone(p)
	m.aliased = append(m.aliased, p)
	return p
}

func (m *outputModel) write() {
	q, p, at := &m.q, someNoise(m.rng), len(m.pending)
	switch m.rng.Intn(7) {
	case 0:
		room, err := q.Malloc(len(p))
		require.NoError(m.t, err)
		sameBytes(m.t, make([]byte, len(p)), room[:cap(room)])
		copy(room, p)
	case 1:
		copy(q.Extend(len(p)), p)
	case 2:
		q.Write(m.callersMemory(p))
	case 3:
		q.Alias(m.callersMemory(p))
	case 4:
		at = m.rng.Intn(at + 1)
		require.NoError(m.t, q.Insert(m.callersMemory(p), len(m.pending)-at))
	case 5:
		var other Pipe
		other.Write(m.callersMemory(p))
		q.Append(&other)
		require.True(m.t, q.Appended())
	default:
		m.pending = m.pending[:m.rng.Intn(at+1)]
		require.NoError(m.t, q.Keep(len(m.pending)))
		return
	}
	m.pending = slices.Insert(m.pending, at, p...)
}

// send has the first n bytes taken in pieces, and keeps the rest.
func (m *outputModel) send(n int) {
	m.q.Commit()
	require.False(m.t, m.q.Appended())
	m.kept, m.pending = append(m.kept, m.pending...), nil
	for n > 0 {
		taken := min(n, len(someNoise(m.rng)))
		if m.queue.Len() > 0 {
			taken = min(taken, m.queue.Len())
			m.queue.Discard(taken)
		} else {
			m.q.Discard(taken)
		}
		m.kept, n = m.kept[taken:], n-taken
	}
	var left Queue
	left.Take(&m.q, m.rng.Intn(4) == 0)
	m.queue.Append(&left)
	m.queue.Trim()
	for _, p := range m.aliased {
		clear(p)
	}
	m.aliased = nil
}

// abandon is a write that fails before any byte is taken, and takes its own bytes back.
func (m *outputModel) abandon() {
	last := m.q.Last()
	m.q.Alias(someNoise(m.rng))
	abandoned := m.q.Last()
	m.q.Commit()
	m.q.AbandonAfter(last)
	abandoned.Release()
	m.send(0)
}

func (m *outputModel) check() {
	require.Equal(m.t, [3]int{len(m.pending), len(m.pending), len(m.kept)}, [3]int{m.q.Pending(), m.q.Unsent(), m.queue.Len()})
	require.Equal(m.t, len(m.pending) == 0, m.q.Empty())
	sameBytes(m.t, m.kept, unsent(m.t, &m.queue.out))
	sameBytes(m.t, m.pending, unsent(m.t, &m.q))
}

// unsent returns the bytes that a send would see, and checks the shape of their chain.
func unsent(t *testing.T, q *Output) []byte {
	all := make([]byte, 0, q.Unsent())
	for b, offset := q.Front(); b != nil; b, offset = b.Next, 0 {
		require.True(t, offset < b.Len, "a block has nothing to send")
		require.True(t, (b.Next == nil) == (b == q.Last()))
		all = append(all, b.Bytes()[offset:]...)
	}
	return all
}

func TestWriteCopiesOnlyUpToMaxCopy(t *testing.T) {
	for size, aliased := range map[int]bool{MaxCopy: false, MaxCopy + 1: true} {
		var q Output
		q.Write(noise[:size])
		require.Equal(t, aliased, &q.Last().Buf[0] == &noise[0], "%d bytes", size)
	}
}

func TestBadLengthsChangeNothing(t *testing.T) {
	var q Output
	q.Write([]byte("abc"))
	_, err := q.Malloc(maxMalloc + 1)
	require.ErrorIs(t, err, ErrTooLarge)
	require.Error(t, q.Keep(4))
	require.Error(t, q.Keep(-1))
	require.Error(t, q.Insert([]byte("x"), 4))
	require.NoError(t, q.Insert([]byte("x"), -1))
	room, err := q.Malloc(-1)
	require.NoError(t, err)
	require.Nil(t, room)
	require.Equal(t, "abc", string(unsent(t, &q)))
}

func TestAppendedReadableBytesAreSentButNotPending(t *testing.T) {
	var (
		q     Output
		other Pipe
	)
	other.Write([]byte("-readable "))
	other.Flush()
	other.Skip(1, nil)
	other.Write([]byte("pending"))
	q.Write([]byte("own "))
	q.Append(&other)
	require.Zero(t, other.Len()+other.Pending())
	require.Equal(t, len("own pending"), q.Pending())
	require.NoError(t, q.Keep(len("own pen")))
	require.NoError(t, q.Insert([]byte("|"), len("en")))
	require.Equal(t, "own readable p|en", string(unsent(t, &q)))
}

func TestDiscardWithoutCommitLowersPending(t *testing.T) {
	var q Output
	q.Write(noise[:100])
	q.Discard(30)
	require.Equal(t, 70, q.Pending())
}

func TestQueueMovesARemnantOutOfALargeBlock(t *testing.T) {
	var q Output
	copy(q.Extend(miB), noise)
	q.Commit()
	q.Discard(miB - 10)
	var queue Queue
	queue.Take(&q, false)
	require.LessOrEqual(t, chainSize(queue.out.head), 256)
	sameBytes(t, noise[miB-10:miB], unsent(t, &queue.out))

	queue.Write(noise[:miB])
	queue.Discard(miB)
	queue.Trim()
	require.LessOrEqual(t, chainSize(queue.out.head), 256)
	sameBytes(t, noise[miB-10:miB], unsent(t, &queue.out))
}

func TestBlockSizeIsReadAtEachAllocation(t *testing.T) {
	firstBlock := func() int {
		var q Output
		q.Extend(1)
		return q.Last().Size()
	}
	require.Equal(t, 4096, firstBlock())
	defer func(size int) { *BlockSize = size }(*BlockSize)
	*BlockSize = 32 * kiB
	require.Equal(t, 32*kiB, firstBlock())
}
