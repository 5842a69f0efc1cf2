//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/transport"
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
		loop := &pollLoop{reactor: newReactor(new(ledger))}
		old, stale := newWatcher()
		heir, fresh := newWatcher()
		loop.reactor.add(old, stale)
		loop.reactor.remove(*stale)
		loop.reactor.add(heir, fresh)
		require.Equal(t, stale.slot, fresh.slot, "%s: the slot is reused", name)

		loop.events = []event{{token: *stale}, {token: *fresh}}
		loop.findWatchers()
		require.True(t, loop.watchers[0] == nil, "%s: the stale event has a watcher", name)
		require.True(t, loop.watchers[1] == heir, "%s: the fresh event lacks its watcher", name)
		loop.reactor.remove(*fresh)
	}
}

// A goroutine may be held up between picking a reactor and using it, for longer than the pollers wait.
func TestPickedReactorRestartsItsPoller(t *testing.T) {
	r, err := pollers.pick()
	require.NoError(t, err)
	require.Eventually(t, func() bool { return r.poller.loop.Load() == nil }, 20*time.Second, 10*time.Millisecond)

	ours, theirs := GetSysFdPairs()
	defer unix.Close(theirs)
	c, _ := newPolled(ours, streamSocket, new(transport.Addresses))
	c.init(r, &defaultSettings)
	require.NoError(t, c.open(context.Background()))
	defer c.Close()
	_, err = unix.Write(theirs, []byte("x"))
	require.NoError(t, err)
	require.Eventually(t, func() bool { return c.Len() == 1 }, 20*time.Second, time.Millisecond)
}
