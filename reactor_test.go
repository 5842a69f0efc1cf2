//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A poller may fetch an event just before its watcher leaves and another takes the
// slot. No test on sockets can force that order, so this one makes the events itself.
func TestStaleEventMissesTheSlotsNextWatcher(t *testing.T) {
	type inert struct{ watcher }
	loop, heir := &pollLoop{reactor: new(reactor)}, new(inert)
	var stale, fresh token
	loop.add(new(inert), &stale)
	loop.remove(stale)
	loop.add(heir, &fresh)
	require.Equal(t, stale.slot, fresh.slot, "the slot is reused")

	loop.events = []event{{token: stale}, {token: fresh}}
	loop.findWatchers()
	require.Nil(t, loop.watchers[0])
	require.Same(t, heir, loop.watchers[1])
}
