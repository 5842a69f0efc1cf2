//go:build unix

package memory

import (
	"slices"
	"testing"
	"time"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestGrowingReadsTakeLinearTime(t *testing.T) {
	for name, read := range growingReads {
		read := read
		// cost is the CPU time of 20 more bytes for a read that has seen many already.
		// It is a median, which leaves out the one copy that growing may take.
		cost := func(t *testing.T, seen int) time.Duration {
			c, peer := testkit.Pair(t, "tcp")
			defer c.Close()
			testkit.Go(func() error { return read(c.Reader()) })
			trickle(t, c, peer, 1, make([]byte, seen))
			time.Sleep(testkit.Moment)
			costs := make([]time.Duration, 5)
			for i := range costs {
				costs[i] = testkit.CPUTimeOf(t, func() { trickle(t, c, peer, 20, []byte{0}) })
			}
			slices.Sort(costs)
			return costs[len(costs)/2]
		}
		t.Run(name, func(t *testing.T) {
			testkit.InOwnProcess(t, func() {
				testkit.TimedTrial(t, testkit.Moment/2, func() error {
					return testkit.Within(3*cost(t, 1), cost(t, 24*miB), "reading on after 24 MiB")
				})
			})
		})
	}
}
