//go:build !netpoll_kqueue && !netpoll_portable

package process

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// registrationOf asks the kernel which epoll descriptor watches c, and for which events.
func registrationOf(t *testing.T, c netpoll.Connection) (poller string, events uint64) {
	t.Helper()
	entry := regexp.MustCompile(fmt.Sprintf(`(?m)^tfd: +%d events: +([0-9a-f]+)`, testkit.DescriptorOf(c)))
	descriptors, _ := filepath.Glob("/proc/self/fdinfo/*")
	if len(descriptors) == 0 {
		t.Skip("this system has no /proc/self/fdinfo")
	}
	for _, path := range descriptors {
		info, _ := os.ReadFile(path) // the descriptor that listed them has gone
		if match := entry.FindSubmatch(info); match != nil {
			events, err := strconv.ParseUint(string(match[1]), 16, 32)
			require.NoError(t, err)
			return path, events
		}
	}
	t.Fatal("no poller watches the connection")
	return "", 0
}

// observeSettings opens connections on two pollers, and tells how they were registered.
func observeSettings(t *testing.T) (edgeTriggered, random bool) {
	t.Helper()
	const connections = 40 // chance makes so many alternate once in 2^39 runs
	ln, previous := testkit.ListenNet(t, "tcp"), ""
	edgeTriggered = true
	for i := 0; i < connections; i++ {
		c := testkit.Dial(t, ln.Addr())
		poller, events := registrationOf(t, c)
		edgeTriggered = edgeTriggered && events&unix.EPOLLET != 0
		random, previous = random || poller == previous, poller
		require.NoError(t, c.Close())
	}
	return edgeTriggered, random
}

func TestConfigureKeepsEarlierSettings(t *testing.T) {
	testkit.Isolate(t, func() {
		require.NoError(t, netpoll.SetNumLoops(2))
		require.NoError(t, netpoll.SetLoadBalance(netpoll.Random))
		edge, _ := observeSettings(t)
		require.Equal(t, testkit.Edge, edge, "EdgeTriggered at the start")
		for _, step := range []struct {
			config netpoll.Config
			random bool
		}{
			{netpoll.Config{EdgeTriggered: true}, true},
			{netpoll.Config{Logger: slog.Default()}, true},
			{netpoll.Config{LoadBalance: netpoll.RoundRobin}, false},
			{netpoll.Config{Logger: slog.Default(), LoadBalance: netpoll.Random}, true},
			{netpoll.Config{LoadBalance: -1}, true},
		} {
			require.NoError(t, netpoll.Configure(step.config))
			edge, random := observeSettings(t)
			assert.True(t, edge, "EdgeTriggered after %+v", step.config)
			assert.Equal(t, step.random, random, "Random after %+v", step.config)
		}
	})
}
