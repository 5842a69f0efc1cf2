package buffer

import (
	"math/rand"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMessagesAgainstModel(t *testing.T) {
	eachSeed(t, func(t *testing.T, rng *rand.Rand) {
		var (
			q        Messages
			unread   []int // what is left of each message
			position int64
		)
		for step := 0; step < 1000; step++ {
			if rng.Intn(5) < 2 {
				size := rng.Intn(3) * rng.Intn(100)
				q.Add(size)
				unread = append(unread, size)
				continue
			}
			size, ok := q.Next(position)
			require.Equal(t, len(unread) > 0, ok)
			require.Equal(t, ok && size == 0, q.TookEmpty())
			if !ok {
				continue
			}
			require.Equal(t, unread[0], size)
			read := min(size, 1+rng.Intn(200))
			position += int64(read)
			if unread[0] -= read; unread[0] == 0 {
				unread = unread[1:]
			}
		}
	})
}

func TestReadingBytesPassesOverMessages(t *testing.T) {
	var q Messages
	for _, size := range []int{3, 0, 0, 4, 5} {
		q.Add(size)
	}
	size, _ := q.Next(8)
	require.Equal(t, 4, size)
	require.False(t, q.TookEmpty())
}

func TestMessagesStayBounded(t *testing.T) {
	const flood = 10_000
	var q Messages
	for i := 0; i < flood; i++ {
		q.Add(0)
	}
	require.Len(t, q.sizes, 1, "entries for a run of empty messages")
	for i := 0; i < flood; i++ {
		q.Add(1)
	}
	q.Trim(flood - 1)
	require.LessOrEqual(t, cap(q.sizes), 256)
}
