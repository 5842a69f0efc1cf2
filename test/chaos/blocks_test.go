//go:build netpoll_debug

package chaos

import (
	"bytes"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/testkit"
)

func init() { blocksOnLoan = block.OnLoan }

func TestUseAfterReleaseShowsPoison(t *testing.T) {
	testkit.InOwnProcess(t, func() { // where nothing else can take the released block
		const text = "on loan"
		c := testkit.SendingPair(t, []byte(text))
		testkit.AwaitBuffered(t, c, len(text))
		p, err := c.Reader().Next(len(text))
		require.NoError(t, err)
		require.Equal(t, text, string(p))
		require.NoError(t, c.Reader().Release())
		require.Equal(t, bytes.Repeat([]byte{block.Poison}, len(text)), p)
	})
}

func TestDoubleFreePanics(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		b := block.Get(100)
		b.Release()
		require.Panics(t, b.Release)
	})
}

func TestOpenConnectionsReturnEveryBlock(t *testing.T) {
	if testkit.Portable {
		t.Skip("a connection keeps a small buffer")
	}
	testkit.InOwnProcess(t, func() {
		debug.SetGCPercent(-1) // a collected block would count as returned
		c := testkit.Dial(t, testkit.Serve(t, testkit.Echo).Addr)
		for size := 1; size <= 2*miB; size *= 8 {
			require.NoError(t, testkit.FlushBytes(c, make([]byte, size)))
			_, err := c.Reader().Next(size)
			require.NoError(t, err)
			require.Positive(t, block.OnLoan())
			require.NoError(t, c.Reader().Release())
			testkit.Eventually(t, func() bool { return block.OnLoan() == 0 }, "every block to be returned")
		}
	})
}
