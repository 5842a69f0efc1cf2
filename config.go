package netpoll

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
)

// Config holds the process-wide settings. [Configure] skips the fields that are
// zero or negative, so a call leaves the other settings as they are. See
// LoadBalance for the one exception.
type Config struct {
	// PollerNum is the number of pollers. The default is GOMAXPROCS, and at
	// most one for each core.
	PollerNum int
	// BufferSize has no effect: input buffers are sized to what arrives.
	BufferSize int
	// Runner starts callbacks in place of the worker pool. It must not wait for f, or panic.
	Runner func(ctx context.Context, f func())
	// LoggerOutput receives log records as text. The default is standard error.
	LoggerOutput io.Writer
	// LoadBalance spreads new connections over the pollers. As in cloudwego/netpoll
	// its zero value, RoundRobin, is applied, unless the call sets Logger or EdgeTriggered.
	LoadBalance LoadBalance
	Feature

	// Logger receives log records in place of LoggerOutput.
	Logger *slog.Logger
	// EdgeTriggered registers connections opened from now on as edge-triggered.
	// A later call cannot turn it off.
	EdgeTriggered bool
}

// Feature holds switches that have no effect.
type Feature struct {
	// AlwaysNoCopyRead has no effect.
	AlwaysNoCopyRead bool
}

// LoadBalance is a way of choosing a poller for a new connection.
type LoadBalance int

// The ways of choosing a poller. Any other value means RoundRobin.
const (
	RoundRobin LoadBalance = iota
	Random
)

// Configure applies config. Open connections stay with their poller.
func Configure(config Config) (err error) {
	if config.PollerNum > 0 {
		pollers.resize(config.PollerNum)
	}
	if config.Runner != nil {
		SetRunner(config.Runner)
	}
	if config.Logger != nil {
		logging.Set(config.Logger)
	} else if config.LoggerOutput != nil {
		SetLoggerOutput(config.LoggerOutput)
	}
	if config.EdgeTriggered {
		pollers.edgeTriggered.Store(true)
	}
	if config.LoadBalance < 0 || (config.LoadBalance == RoundRobin && (config.Logger != nil || config.EdgeTriggered)) {
		return nil
	}
	return SetLoadBalance(config.LoadBalance)
}

// Initialize starts the pollers now rather than at their next use, and keeps them
// until that use. As always, they stop soon after the last connection and listener
// have closed, and start again by themselves. No program has to call it.
func Initialize() {
	if err := pollers.startAhead(); err != nil {
		logging.Logger().Error("netpoll: cannot start pollers", "error", err)
	}
}

// SetNumLoops sets the number of pollers that new connections are spread over.
func SetNumLoops(numLoops int) error {
	if numLoops < 1 {
		return fmt.Errorf("netpoll: SetNumLoops needs at least one poller, not %d", numLoops)
	}
	pollers.resize(numLoops)
	return nil
}

// SetLoadBalance sets how new connections are spread over the pollers.
func SetLoadBalance(lb LoadBalance) error {
	pollers.random.Store(lb == Random)
	return nil
}

// SetRunner has callbacks started by f, as [Config.Runner] does. A nil f brings the worker pool back.
func SetRunner(f func(ctx context.Context, f func())) { runner.Set(f) }

// DisableGopool has each run of callbacks started on a new goroutine.
func DisableGopool() error {
	SetRunner(func(_ context.Context, f func()) { go f() })
	return nil
}

// SetLoggerOutput sends log records, as text, to w. If w is io.Discard or nil,
// a panic in a callback is still written to standard error.
func SetLoggerOutput(w io.Writer) {
	if w == nil {
		w = io.Discard
	}
	logging.Set(logging.Text(w))
}
