//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A poller may fetch an event just before its watcher leaves and another takes the
// slot. No test on sockets can force that order, so this one makes the events itself.
func TestStaleEventMissesTheSlotsNextWatcher(t *testing.T) {
	type other struct {
		watcher
		token token
	}
	for name, newWatcher := range map[string]func() (watcher, *token){
		"connection":      func() (watcher, *token) { c := new(connection); return c, &c.token },
		"another watcher": func() (watcher, *token) { o := new(other); return o, &o.token },
	} {
		loop := &pollLoop{reactor: new(reactor)}
		old, stale := newWatcher()
		heir, fresh := newWatcher()
		loop.add(old, stale)
		loop.remove(*stale)
		loop.add(heir, fresh)
		require.Equal(t, stale.slot, fresh.slot, "%s: the slot is reused", name)

		loop.events = []event{{token: *stale}, {token: *fresh}}
		loop.findWatchers()
		require.True(t, loop.watchers[0] == nil, "%s: the stale event has a watcher", name)
		require.True(t, loop.watchers[1] == heir, "%s: the fresh event lacks its watcher", name)
	}
}
