//go:build (darwin || dragonfly || freebsd || netbsd || openbsd || (linux && netpoll_kqueue)) && !netpoll_portable

package netpoll

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sched"

	"github.com/netpoll/netpoll/internal/sys"
)

// These tests stop a poll between its two steps, which the public API cannot.

func idlePoller(t *testing.T) *poller {
	p, err := newPoller()
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.queue.Close() })
	return p
}

func socketHolding(t *testing.T, input string) (fd, peer int) {
	fds, err := sys.Socketpair()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	if input != "" {
		_, err = unix.Write(fds[1], []byte(input))
		require.NoError(t, err)
	}
	return fds[0], fds[1]
}

func expectEvents(t *testing.T, p *poller, want ...event) {
	t.Helper()
	got, err := p.poll(0)
	require.NoError(t, err)
	assert.ElementsMatch(t, want, got)
}

func TestKqueueKeepsAnEventFromTheNextOwner(t *testing.T) {
	for _, want := range []readiness{readable | hungUp, readable | hungUp | onEdge} {
		p, old, heir := idlePoller(t), token{slot: 1}, token{slot: 2}
		fd, peer := socketHolding(t, "")
		require.NoError(t, p.watch(fd, old, 0, want))
		require.NoError(t, unix.Shutdown(peer, unix.SHUT_WR))
		fetched, err := p.fetch(sched.Sleep)
		require.NoError(t, err)
		require.Len(t, fetched, 1)

		require.NoError(t, p.watch(fd, old, want, 0))
		next, _ := socketHolding(t, "")
		require.NoError(t, unix.Dup2(next, fd))
		require.NoError(t, p.watch(fd, heir, 0, want))
		assert.Empty(t, p.match(fetched))
		expectEvents(t, p)
	}
}

func TestKqueueRenewsAnEdgeThatItDrops(t *testing.T) {
	p, owner := idlePoller(t), token{slot: 1}
	expectEvents(t, p)
	fd, _ := socketHolding(t, "input")
	require.NoError(t, p.watch(fd, owner, 0, readable|onEdge))
	fetched, err := p.queue.Wait(sched.Sleep) // as if the last fetch were still waiting
	require.NoError(t, err)
	assert.Empty(t, p.match(fetched))
	expectEvents(t, p, event{owner, readable})
	expectEvents(t, p)
}

func TestKqueueWatchesAPausedSocketWithoutSpinning(t *testing.T) {
	p, owner := idlePoller(t), token{slot: 1}
	fd, peer := socketHolding(t, "unread")
	require.NoError(t, p.watch(fd, owner, 0, readable|hungUp))
	expectEvents(t, p, event{owner, readable})
	expectEvents(t, p, event{owner, readable})

	require.NoError(t, p.watch(fd, owner, readable|hungUp, hungUp))
	expectEvents(t, p)
	fetched, err := p.fetch(0)
	require.NoError(t, err)
	assert.Empty(t, fetched)
	require.NoError(t, unix.Shutdown(peer, unix.SHUT_WR))
	expectEvents(t, p, event{owner, readable | hungUp})

	require.NoError(t, p.watch(fd, owner, hungUp, readable|writable))
	expectEvents(t, p, event{owner, readable | hungUp}, event{owner, writable})
}
