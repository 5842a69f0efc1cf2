package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// join adds n new connections of s to the groups.
func join(t *testing.T, s *testkit.WatchedServer, n int, groups ...*netpoll.Group) (members []netpoll.Connection, peers []net.Conn) {
	for i := 0; i < n; i++ {
		c, peer := s.Connect(t)
		testkit.ShrinkSendBuffer(c)
		for _, group := range groups {
			require.NoError(t, group.Add(c))
		}
		members, peers = append(members, c), append(peers, peer)
	}
	return members, peers
}

func TestGroupMembership(t *testing.T) {
	testkit.CheckLeaks(t)
	var group, other netpoll.Group
	group.Send([]byte("to nobody"))
	members, peers := join(t, testkit.ServeWatched(t, testkit.Echo), 3, &group, &other)
	require.NoError(t, group.Add(members[0]))
	require.Equal(t, 3, group.Len())

	p := []byte("1")
	group.Send(p)
	p[0] = '2'
	group.SendExcept(p, members[1])
	group.Send(nil)
	group.Remove(members[0])
	group.Remove(members[0])
	group.Send([]byte("3"))
	require.NoError(t, group.Add(members[0]))
	group.Send([]byte("4"))

	require.NoError(t, members[0].Close())
	testkit.ExpectRest(t, peers[0], []byte("124"))
	assert.ErrorIs(t, group.Add(members[0]), netpoll.ErrConnClosed)
	require.NoError(t, netpoll.CloseWrite(members[1]))
	testkit.ExpectRest(t, peers[1], []byte("134"))
	assert.Equal(t, [2]int{1, 1}, [2]int{group.Len(), other.Len()})
	testkit.Expect(t, peers[2], "1234")
	require.NoError(t, peers[2].Close())
	testkit.Eventually(t, func() bool { return group.Len()+other.Len() == 0 }, "the last member to leave")
}

func TestGroupsAndSendKeepOneSendersOrder(t *testing.T) {
	eachCarrier(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		var a, b netpoll.Group
		require.NoError(t, a.Add(c))
		require.NoError(t, b.Add(c))
		want := backUp(t, c)
		ways := []func([]byte){a.Send, a.Send, b.Send, func(p []byte) { send(t, c, p) }, b.Send}
		for i := 0; i < 100; i++ {
			p := bytes.Repeat([]byte{byte(i)}, 1+i*i)
			ways[i%len(ways)](p)
			want = append(want, p...)
		}
		assert.Greater(t, netpoll.Unsent(c), len(want)-len(backlog()))
		require.NoError(t, c.Close())
		testkit.ExpectRest(t, peer, want)
	})
}

func TestMembersSeeOneOrder(t *testing.T) {
	testkit.CheckLeaks(t)
	const publishers, each = 4, 300
	var group netpoll.Group
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		line, err := c.Reader().Next(netpoll.FrameSize(c))
		group.Send(line)
		_ = c.Reader().Release()
		return err
	}, testkit.ByLine)
	_, peers := join(t, s, 8, &group)
	for i, peer := range peers[:publishers] {
		go func(i int, peer net.Conn) {
			for n := 0; n < each; n++ {
				_, err := fmt.Fprintf(peer, "%d %03d\n", i, n)
				assert.NoError(t, err)
			}
		}(i, peer)
	}
	first := make([]byte, publishers*each*len("0 000\n"))
	_, err := io.ReadFull(peers[0], first)
	require.NoError(t, err)
	var next [publishers]int
	for _, line := range bytes.Split(bytes.TrimSpace(first), []byte("\n")) {
		i := line[0] - '0'
		require.Equal(t, fmt.Sprintf("%d %03d", i, next[i]), string(line))
		next[i]++
	}
	for _, peer := range peers[1:] {
		testkit.Expect(t, peer, first)
	}
}

// The publisher is far quicker than the deliveries, and the limit is small.
func TestFloodResetsOnlyTheStalledMember(t *testing.T) {
	for _, tc := range []struct{ groups, size int }{{1, 128}, {1, 128 * kiB}, {64, 4 * kiB}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			testkit.CheckLeaks(t)
			groups := make([]*netpoll.Group, tc.groups)
			for i := range groups {
				groups[i] = new(netpoll.Group)
			}
			s := testkit.ServeWatched(t, nil, netpoll.WithWriteBufferLimit(128*kiB))
			flood := backlog()
			testkit.TimedTrial(t, 50*time.Millisecond, func() error {
				members, peers := join(t, s, 3, groups...)
				stalled, healthy := members[0], members[1:]
				var readers sync.WaitGroup
				got := make([][]byte, len(healthy))
				for i := range healthy {
					readers.Add(1)
					go func(i int) {
						defer readers.Done()
						got[i] = make([]byte, len(flood))
						n, _ := io.ReadFull(peers[i+1], got[i])
						got[i] = got[i][:n]
					}(i)
				}
				for i := 0; i*tc.size < len(flood); i++ {
					groups[i%len(groups)].Send(flood[i*tc.size:][:tc.size])
				}
				readers.Wait()
				assert.ErrorIs(t, netpoll.CloseCause(stalled), netpoll.ErrWriteBufferFull)
				assert.Zero(t, netpoll.Unsent(stalled))
				expectReset(t, peers[0], flood)
				var failures error
				for i, c := range healthy {
					testkit.SameBytes(t, flood[:len(got[i])], got[i])
					failures = errors.Join(failures, netpoll.CloseCause(c), c.Close())
				}
				return failures
			})
		})
	}
}

func TestMemberIsResetJustPastItsLimit(t *testing.T) {
	testkit.CheckLeaks(t)
	limit := len(backlog()) + miB
	var group netpoll.Group
	members, _ := join(t, testkit.ServeWatched(t, nil, netpoll.WithWriteBufferLimit(limit)), 1, &group)
	c, piece := members[0], testkit.Pattern(10*kiB)
	backUp(t, c)
	for group.Len() > 0 {
		before := netpoll.Unsent(c)
		if group.Send(piece); group.Len() == 0 {
			require.Greater(t, before+len(piece), limit)
		}
		require.LessOrEqual(t, netpoll.Unsent(c), limit)
	}
	assert.Equal(t, netpoll.ErrWriteBufferFull, netpoll.CloseCause(c))
}

func TestSlowMemberDoesNotSetThePace(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, nil, netpoll.WithWriteBufferLimit(256*kiB))
	testkit.TimedTrial(t, 50*time.Millisecond, func() error {
		var group netpoll.Group
		members, peers := join(t, s, 3, &group)
		for i, peer := range peers {
			go func(slow bool, peer net.Conn) {
				for p, err := make([]byte, 64*kiB), error(nil); err == nil; _, err = peer.Read(p) {
					if slow {
						time.Sleep(25 * time.Millisecond)
					}
				}
			}(i == 0, peer)
		}
		for start := time.Now(); group.Len() == len(members); group.Send(backlog()[:16*kiB]) {
			require.Less(t, time.Since(start), testkit.Hang, "the slow member is still there")
		}
		if err := errors.Join(netpoll.CloseCause(members[1]), netpoll.CloseCause(members[2])); err != nil {
			return err
		}
		assert.ErrorIs(t, netpoll.CloseCause(members[0]), netpoll.ErrWriteBufferFull)
		return nil
	})
}

// BenchmarkSmallGroups times a delivery through each of 10,000 groups of three in turn.
func BenchmarkSmallGroups(b *testing.B) {
	ln := testkit.Listen(b, "tcp")
	conns := make([]netpoll.Connection, 3000)
	for i := range conns {
		testkit.Dial(b, ln.Addr(), netpoll.WithOnRequest(testkit.ConsumeAll))
		conns[i] = testkit.Accept(b, ln).(netpoll.Connection)
	}
	groups, message := make([]netpoll.Group, 10_000), make([]byte, 100)
	for i := 0; i < 3*len(groups); i++ {
		require.NoError(b, groups[i/3].Add(conns[i%len(conns)]))
	}
	b.ReportAllocs()
	b.ResetTimer()
	for i := 0; i < b.N; i += 3 {
		groups[i/3%len(groups)].Send(message)
	}
	for _, c := range conns {
		require.NoError(b, c.Writer().Flush())
	}
}
