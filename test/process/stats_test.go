package process

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestStatsFollowAConnection(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		await := func(what string, holds func(netpoll.Stats) bool) {
			t.Helper()
			testkit.Eventually(t, func() bool { return holds(netpoll.ReadStats()) }, what)
		}
		require.Zero(t, netpoll.ReadStats())
		gate, open := testkit.Gate(t)
		defer open()
		s := testkit.ServeWatched(t, testkit.StuckOn(gate))
		_, peer := s.Connect(t)
		await("one accepted", func(s netpoll.Stats) bool { return s.Open == 1 && s.Accepted == 1 })

		data := testkit.Pattern(2 * miB)
		testkit.WriteInBackground(peer, data)
		await("one paused and busy", func(s netpoll.Stats) bool { return s.Paused == 1 && s.BusyWorkers == 1 })
		await("its buffer", func(s netpoll.Stats) bool { return s.BufferBytes >= miB && s.BytesIn >= miB && s.BytesOut == 0 })

		open()
		testkit.Expect(t, peer, data)
		require.NoError(t, peer.Close())
		want := netpoll.Stats{Accepted: 1, BytesIn: 2 * miB, BytesOut: 2 * miB, Closed: netpoll.CloseCounts{Peer: 1}}
		await("only totals", func(s netpoll.Stats) bool { return s == want })

		c := testkit.SendingPair(t, data)
		await("one dialled and paused", func(s netpoll.Stats) bool { return s.Open == 1 && s.Paused == 1 && s.Accepted == 1 })
		require.NoError(t, c.Close())
		await("none left", func(s netpoll.Stats) bool { return s.Open == 0 && s.Paused == 0 && s.BufferBytes == 0 })
	})
}
