// Package logging holds the logger that all of netpoll's packages share.
package logging

import (
	"context"
	"io"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"sync/atomic"
)

var current atomic.Pointer[slog.Logger]

// Logger returns the logger in use. The default writes text to standard error.
func Logger() *slog.Logger {
	if current.Load() == nil {
		current.CompareAndSwap(nil, Text(os.Stderr))
	}
	return current.Load()
}

// Set replaces the logger.
func Set(l *slog.Logger) { current.Store(l) }

// Text returns a logger that writes one quoted line per record to w.
func Text(w io.Writer) *slog.Logger {
	var options slog.HandlerOptions
	if w == io.Discard {
		options.Level = slog.Level(math.MaxInt) // so that Panic can tell
	}
	return slog.New(slog.NewTextHandler(w, &options))
}

// Panic logs a recovered value, to standard error if the logger would drop it.
// Call it from the deferred function, while the stack still shows where the panic began.
func Panic(value any, attrs ...any) {
	logger := Logger()
	if !logger.Enabled(context.Background(), slog.LevelError) {
		logger = Text(os.Stderr)
	}
	logger.Error("netpoll: panic in callback", append(attrs, "panic", value, "stack", string(debug.Stack()))...)
}
