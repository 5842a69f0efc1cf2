package netpoll_test

import (
	"context"
	"io"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestConfigureKeepsEarlierSettings(t *testing.T) {
	testkit.Isolate(t, func() {
		require.NoError(t, netpoll.SetLoadBalance(netpoll.Random))
		for _, step := range []struct {
			config netpoll.Config
			random bool
		}{
			{netpoll.Config{EdgeTriggered: true}, true},
			{netpoll.Config{Logger: slog.Default()}, true},
			{netpoll.Config{LoadBalance: netpoll.RoundRobin}, false},
			{netpoll.Config{Logger: slog.Default(), LoadBalance: netpoll.Random}, true},
		} {
			require.NoError(t, netpoll.Configure(step.config))
			edge, random := netpoll.PollerSettings()
			assert.True(t, edge, "EdgeTriggered after %+v", step.config)
			assert.Equal(t, step.random, random, "Random after %+v", step.config)
		}
	})
}

func TestPanicLeavesItsStackWhenTheLogIsDiscarded(t *testing.T) {
	silent := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelError + 1}))
	for name, discard := range map[string]func(){
		"SetLoggerOutput": func() { netpoll.SetLoggerOutput(io.Discard) },
		"nil":             func() { netpoll.SetLoggerOutput(nil) },
		"LoggerOutput":    func() { _ = netpoll.Configure(netpoll.Config{LoggerOutput: io.Discard}) },
		"Logger":          func() { _ = netpoll.Configure(netpoll.Config{Logger: silent}) },
	} {
		t.Run(name, func(t *testing.T) {
			output := testkit.Isolate(t, func() {
				discard()
				c := testkit.DialNet(t, testkit.Serve(t, buggyHandler).Addr)
				testkit.Send(t, c, "x")
				testkit.ExpectClosed(t, c)
			})
			assert.Regexp(t, "a handler's bug.*buggyHandler", output)
		})
	}
}

func buggyHandler(context.Context, netpoll.Connection) error { panic("a handler's bug") }
