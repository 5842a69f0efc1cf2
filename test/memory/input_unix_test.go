//go:build unix

package memory

import (
	"testing"
	"time"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestGrowingReadsTakeLinearTime(t *testing.T) {
	for name, read := range growingReads {
		read := read
		// cost is the CPU time of 100 more bytes for a read that has seen many already.
		cost := func(t *testing.T, seen int) time.Duration {
			c, peer := testkit.Pair(t, "tcp")
			defer c.Close()
			testkit.Go(func() error { return read(c.Reader()) })
			trickle(t, c, peer, 1, make([]byte, seen))
			time.Sleep(testkit.Moment)
			return testkit.CPUTimeOf(t, func() { trickle(t, c, peer, 100, []byte{0}) })
		}
		t.Run(name, func(t *testing.T) {
			testkit.InOwnProcess(t, func() {
				testkit.OnSomeTry(t, "a byte to cost the same after 24 MiB", func() bool { return cost(t, 24*miB) < 3*cost(t, 1) })
			})
		})
	}
}
