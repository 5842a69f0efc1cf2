package process

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// Settings are process-wide, so these tests each run in a process of their own.

func echoOnManyConnections(t *testing.T, opts ...netpoll.Option) {
	t.Helper()
	server := testkit.Serve(t, testkit.Echo, opts...)
	for i := 0; i < 8; i++ {
		testkit.RoundTrip(t, testkit.Dial(t, server.Addr), testkit.Overflow()[:1+i*10_000])
	}
}

func TestAnySettingsStillServe(t *testing.T) {
	for name, set := range map[string]func() error{
		"zero":         func() error { return netpoll.Configure(netpoll.Config{}) },
		"negative":     func() error { return netpoll.Configure(netpoll.Config{PollerNum: -1, BufferSize: -1}) },
		"tiny buffers": func() error { netpoll.LinkBufferCap = 1; return netpoll.Configure(netpoll.Config{BufferSize: 1}) },
		"large buffers": func() error {
			netpoll.LinkBufferCap = 1 << 20
			return netpoll.Configure(netpoll.Config{BufferSize: 1 << 20})
		},
		"no smallest cap": func() error { netpoll.LinkBufferCap = -1; return nil },
		"edge":            func() error { return netpoll.Configure(netpoll.Config{EdgeTriggered: true}) },
		"random":          func() error { return netpoll.Configure(netpoll.Config{PollerNum: 3, LoadBalance: netpoll.Random}) },
		"unknown balance": func() error { return netpoll.SetLoadBalance(99) },
		"feature": func() error {
			return netpoll.Configure(netpoll.Config{Feature: netpoll.Feature{AlwaysNoCopyRead: true}})
		},
		"no pool": netpoll.DisableGopool,
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Isolate(t, func() {
				require.NoError(t, set())
				testkit.CheckLeaks(t)
				echoOnManyConnections(t)
			})
		})
	}
}

func TestSetNumLoops(t *testing.T) {
	assert.Equal(t, []netpoll.LoadBalance{0, 1}, []netpoll.LoadBalance{netpoll.RoundRobin, netpoll.Random})
	testkit.Isolate(t, func() {
		assert.Error(t, netpoll.SetNumLoops(0))
		assert.Error(t, netpoll.SetNumLoops(-1))
		before := runtime.NumGoroutine()
		require.NoError(t, netpoll.SetNumLoops(5))
		netpoll.Initialize()
		netpoll.Initialize()
		if !testkit.Portable {
			assert.Equal(t, before+5, runtime.NumGoroutine())
		}

		var clients [5]netpoll.Connection
		server := testkit.Serve(t, testkit.Echo)
		for i := range clients {
			clients[i] = testkit.Dial(t, server.Addr)
		}
		for _, count := range []int{1, 7} {
			require.NoError(t, netpoll.SetNumLoops(count))
			echoOnManyConnections(t)
			for _, c := range clients {
				testkit.RoundTrip(t, c, "opened under the old count")
			}
		}
	})
}

type stageKey struct{}

func TestRunnerRunsHandlersWithTheConnectionsContext(t *testing.T) {
	type runner = func(context.Context, func())
	for name, set := range map[string]func(runner){
		"SetRunner": netpoll.SetRunner,
		"Configure": func(r runner) { _ = netpoll.Configure(netpoll.Config{Runner: r}) },
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Isolate(t, func() {
				var runs atomic.Int32
				set(func(ctx context.Context, f func()) {
					if ctx != nil && ctx.Value(stageKey{}) == "prepare" {
						runs.Add(1)
					}
					go f()
				})
				require.NoError(t, netpoll.Configure(netpoll.Config{}), "keeps the runner")
				echoOnManyConnections(t, netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
					return context.WithValue(context.Background(), stageKey{}, "prepare")
				}))
				assert.GreaterOrEqual(t, runs.Load(), int32(8))
			})
		})
	}
}
