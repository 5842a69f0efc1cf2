package buffer

import (
	"bytes"
	"io"
	"math/rand"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/block"
)

// An inputModel does to a plain slice whatever it does to an Input.
type inputModel struct {
	t        *testing.T
	rng      *rand.Rand
	q        Input
	unread   []byte
	consumed int64
	loans    [][2][]byte // each slice on loan, and what it must go on holding
}

func TestInputAgainstModel(t *testing.T) { eachSeed(t, runInputModel) }

func runInputModel(t *testing.T, rng *rand.Rand) {
	m := &inputModel{t: t, rng: rng}
	for step := 0; step < 400; step++ {
		switch kind := rng.Intn(10); {
		case kind < 3 || len(m.unread) == 0:
			m.produce()
		case kind < 8:
			m.read()
		default:
			m.free()
		}
		m.check()
	}
	sameBytes(t, m.unread, m.q.Clone(len(m.unread)))
	m.q.Shrink()
	m.q.EndLoans()
	require.Zero(t, m.q.footprint(), "an empty queue keeps a block")
}

func (m *inputModel) produce() {
	p := someNoise(m.rng)
	switch m.rng.Intn(4) {
	case 0:
		m.q.Add(block.Copy(p))
	case 1:
		from, room := arrival(p), 1+m.rng.Intn(len(p))
		n, err := m.q.Fill(&from, room, 0)
		require.NoError(m.t, err)
		require.True(m.t, 0 < n && n <= room, "read %d bytes with room for %d", n, room)
		p = p[:n]
	case 2:
		awaited := len(m.unread) + len(p)
		m.q.Reserve(awaited)
		feed(&m.q, p, awaited)
		m.q.ExpectLike(awaited)
	default:
		feed(&m.q, p, 0)
	}
	m.unread = append(m.unread, p...)
}

func (m *inputModel) read() {
	q, n := &m.q, min(len(someNoise(m.rng)), len(m.unread))
	if m.rng.Intn(8) == 0 {
		n = len(m.unread)
	}
	switch m.rng.Intn(12) {
	case 0:
		m.lent(q.Peek(n), 0, n)
	case 1:
		m.lent(q.Next(n), 0, n)
		m.consume(n)
	case 2:
		if q.InWindow(n) {
			m.lent(q.Lend(n), 0, n)
			q.Consume(n)
			m.consume(n)
		}
	case 3:
		require.Equal(m.t, m.consume(1)[0], q.NextByte())
	case 4:
		dst := make([]byte, m.rng.Intn(n+1))
		q.Skip(n, dst)
		sameBytes(m.t, m.consume(n)[:len(dst)], dst)
	case 5:
		sameBytes(m.t, m.consume(n), q.Clone(n))
	case 6:
		run := q.Run(n)
		require.True(m.t, 0 < len(run) && len(run) <= n)
		sameBytes(m.t, m.consume(len(run)), run)
		q.Consume(len(run))
	case 7:
		sameBytes(m.t, m.unread[:n], q.Joined(n))
	case 8:
		before := len(q.Window())
		require.Equal(m.t, before < len(m.unread), q.LookFurther())
		require.GreaterOrEqual(m.t, len(q.Window()), min(before+1, len(m.unread)))
	case 9:
		delim := m.unread[n-1]
		length, found := q.Find(delim, 0)
		require.True(m.t, found)
		require.Equal(m.t, bytes.IndexByte(m.unread, delim)+1, length)
	case 10:
		offset := 0
		for _, chunk := range q.Chunks(nil, 0) {
			m.lent(chunk, offset, len(chunk))
			offset += len(chunk)
		}
		require.Equal(m.t, len(m.unread), offset)
	default:
		var slice Pipe
		slice.InitSlice(&q.Reader, n)
		sameBytes(m.t, m.consume(n), slice.Clone(n))
		slice.Release()
	}
}

func (m *inputModel) free() {
	if m.rng.Intn(3) > 0 {
		m.loans = nil
		m.q.EndLoans()
	}
	if m.q.Untidy() || m.rng.Intn(4) == 0 {
		m.q.Shrink()
		require.False(m.t, m.q.Untidy())
	}
}

func (m *inputModel) lent(p []byte, offset, n int) {
	require.Equal(m.t, n, cap(p), "an append to the loan would overwrite other bytes")
	m.loans = append(m.loans, [2][]byte{p, m.unread[offset:][:n]})
}

func (m *inputModel) consume(n int) []byte {
	p := m.unread[:n]
	m.unread, m.consumed = m.unread[n:], m.consumed+int64(n)
	return p
}

func (m *inputModel) check() {
	q, n := &m.q, len(m.unread)
	require.Equal(m.t, [3]int64{int64(n), m.consumed, m.consumed + int64(n)}, [3]int64{int64(q.Len()), q.ReadPos(), q.WritePos()})
	require.True(m.t, q.Holds(n) && !q.Holds(n+1))
	sameBytes(m.t, m.unread[:cap(q.Window())], q.Window())
	for _, loan := range m.loans {
		sameBytes(m.t, loan[1], loan[0])
	}
}

// footprint returns how much memory q keeps alive.
func (q *Reader) footprint() int {
	size := chainSize(q.first) + chainSize(q.current) + chainSize(q.loans)
	if q.front != q.current {
		size += q.front.Size()
	}
	return size
}

func TestSmallReadKeepsOnlyASmallBlock(t *testing.T) {
	var q Input
	feed(&q, noise[:100], 0)
	require.LessOrEqual(t, q.footprint(), 256)
}

func TestShrinkMovesARemnantOutOfALargeBlock(t *testing.T) {
	var q Input
	feed(&q, noise[:ReadSize], 0)
	q.Skip(ReadSize/2, nil)
	require.False(t, q.Untidy())
	q.Skip(ReadSize/2-10, nil)
	require.True(t, q.Untidy())
	q.Shrink()
	require.LessOrEqual(t, q.footprint(), 256)
	sameBytes(t, noise[ReadSize-10:ReadSize], q.Next(10))
}

func TestClaimedLengthReservesNothing(t *testing.T) {
	var q Input
	feed(&q, noise[:10], 4*miB)
	require.Equal(t, 4*miB/maxReserve, q.Reserve(4*miB))
	feed(&q, noise[:10], 4*miB)
	require.LessOrEqual(t, q.footprint(), 256)
}

func TestLargeMessageArrivesInOneBlock(t *testing.T) {
	var q Input
	const size = 2 * miB
	early := q.Reserve(size)
	feed(&q, noise[:early], size)
	require.Equal(t, size, q.Reserve(size))
	feed(&q, noise[early:size], size)
	sameBytes(t, noise[:size], q.Joined(size))
	require.Equal(t, size, q.footprint(), "the message had to be joined")

	q.ExpectLike(size)
	q.Skip(size, nil)
	q.Shrink()
	require.Equal(t, 1, feed(&q, noise[:size], 0), "reads for the next message of that size")
}

type lastBytes string

func (s lastBytes) Recv(p []byte) (int, error) { return copy(p, s), io.EOF }

func TestFillKeepsBytesThatComeWithAnError(t *testing.T) {
	var q Input
	for _, awaited := range []int{0, 6} { // into a new block, and then into its spare room
		n, err := q.Fill(lastBytes("end"), miB, awaited)
		require.Equal(t, 3, n)
		require.Equal(t, io.EOF, err)
	}
	require.Equal(t, "endend", OwnedString(q.Clone(6)))
}

func TestDiscardReadsOnce(t *testing.T) {
	from := arrival(noise)
	n, err := Discard(&from)
	require.NoError(t, err)
	require.Equal(t, ReadSize, n)
	require.Equal(t, len(noise)-ReadSize, len(from))
}

func TestLineLength(t *testing.T) {
	for _, tc := range []struct {
		name, stream string
		length       int
		err          error
	}{
		{"short", "a\nb\n", 2, nil},
		{"at the limit", "abcd\n", 5, nil},
		{"past the limit", "abcde\n", 0, ErrTooLarge},
		{"cut short", "abc", 0, io.EOF},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var q Input
			length, err := q.LineLength('\n', 5, func(n int) error {
				if n > len(tc.stream) {
					return io.EOF
				}
				feed(&q, ReadOnlyBytes(tc.stream[q.Len():n]), n)
				return nil
			})
			require.ErrorIs(t, err, tc.err)
			require.Equal(t, tc.length, length)
			require.Zero(t, q.ReadPos())
		})
	}
}
