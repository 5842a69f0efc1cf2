package memory

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestStalledMembersShareOneBacklog(t *testing.T) {
	if testkit.Portable || runtime.GOOS != "linux" {
		t.Skip("needs a poller, and sockets that hold little")
	}
	testkit.InOwnProcess(t, func() {
		const members, limit = 200, 4 * miB
		var group netpoll.Group
		s := testkit.ServeWatchedOn(t, testkit.Listen(t, "unix"), nil, netpoll.WithWriteBufferLimit(limit))
		var conns []netpoll.Connection
		for i := 0; i < members; i++ {
			c, _ := s.Connect(t)
			testkit.ShrinkSendBuffer(c)
			require.NoError(t, group.Add(c))
			conns = append(conns, c)
		}
		heap, goroutines := newScale(t), testkit.Goroutines()
		for sent := 0; sent < limit; sent += 256 {
			group.Send(filler[:256])
		}
		heap.checkBelow(limit*3/2, "with every member behind")
		for _, c := range conns {
			require.NoError(t, netpoll.Send(c, []byte("ping")))
			require.Greater(t, netpoll.Unsent(c), limit/2)
		}
		heap.checkBelow(2*limit, "with a message of its own queued for each")
		testkit.Eventually(t, func() bool { return testkit.Goroutines() <= goroutines }, "the workers to be idle")

		group.Send(filler[:limit])
		assert.Zero(t, group.Len())
		heap.checkBelow(0, "with every member reset")
		runtime.KeepAlive(conns)
	})
}

func TestQuietGroupKeepsNoMessage(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		var group, empty netpoll.Group
		c, peer := testkit.Pair(t, "tcp")
		require.NoError(t, group.Add(c))
		heap := newScale(t)
		group.Send(filler)
		empty.Send(filler)
		testkit.Expect(t, peer, filler)
		heap.checkBelow(0, "after delivery")
		runtime.KeepAlive([]*netpoll.Group{&group, &empty})
	})
}
