package netpoll_test

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// Race builds put a lock in every LinkBuffer, which hides from the detector how
// bytes pass from writer to reader in all other builds. This test takes it out.
// The two goroutines share nothing else, since any channel or lock between them
// would hide a race just as well.
func TestLinkBufferHandsOverWithoutALock(t *testing.T) {
	data, b := testkit.Pattern(2<<20), netpoll.NewLinkBuffer()
	b.RemoveRaceLock()
	written := testkit.Go(func() error {
		for rest, i := data, 0; len(rest) > 0; i++ {
			n := min(len(rest), 1+i*i%[]int{50, 700, 6000}[i%3])
			if err := writeSomehow(b, rest[:n], i); err != nil {
				return err
			}
			if rest = rest[n:]; i%4 != 0 { // some flushes publish several blocks
				_ = b.Flush()
				awaitBacklogBelow(b, []int{1, 10_000}[i/16%2])
			}
		}
		return b.Flush()
	})

	deadline := time.Now().Add(testkit.Hang)
	for rest, i := data, 0; len(rest) > 0; i++ {
		for b.Len() == 0 {
			require.True(t, time.Now().Before(deadline), "the writer has stopped")
			runtime.Gosched()
		}
		n := min(b.Len(), 1+i*i%9000)
		got, err := readSomehow(b, n, i)
		require.NoError(t, err)
		testkit.SameBytes(t, rest[:n], got)
		require.NoError(t, b.Release())
		rest = rest[n:]
	}
	require.NoError(t, testkit.Await(t, written))
	require.Zero(t, b.Len())
}

// awaitBacklogBelow keeps the reader in the block that is being filled, where the
// two can collide. It gives up soon, so that they also run freely.
func awaitBacklogBelow(b *netpoll.LinkBuffer, n int) {
	for i := 0; i < 20 && b.Len() >= n; i++ {
		runtime.Gosched()
	}
}

func writeSomehow(b *netpoll.LinkBuffer, p []byte, how int) error {
	switch how % 5 {
	case 0:
		_, err := b.WriteBinary(p)
		return err
	case 1:
		room, _ := b.Malloc(len(p) + 10)
		copy(room, p)
		return b.MallocAck(b.MallocLen() - 10)
	case 2:
		back, _ := b.Malloc(len(p) / 2)
		front := len(p) - len(back)
		copy(back, p[front:])
		return b.WriteDirect(p[:front], len(back))
	case 3:
		other := netpoll.NewLinkBuffer()
		_, _ = other.WriteBinary(p)
		return b.Append(other)
	}
	room, err := b.Malloc(len(p))
	copy(room, p)
	return err
}

func readSomehow(b *netpoll.LinkBuffer, n, how int) ([]byte, error) {
	switch how % 4 {
	case 0:
		return b.ReadBinary(n)
	case 1:
		p := bytes.Join(b.GetBytes(nil), nil)
		return p[:n], b.Skip(n)
	case 2:
		slice, err := b.Slice(n)
		if err != nil {
			return nil, err
		}
		defer slice.Release() //nolint:errcheck // always nil
		return slice.ReadBinary(n)
	}
	return b.Next(n)
}
