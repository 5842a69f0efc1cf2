// Package logging holds the logger that all of netpoll's packages share.
package logging

import (
	"io"
	"log/slog"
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
func Text(w io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(w, nil)) }

// Panic logs a recovered value. Call it from the deferred function, while the
// stack still shows where the panic began.
func Panic(value any, attrs ...any) {
	Logger().Error("netpoll: panic in callback", append(attrs, "panic", value, "stack", string(debug.Stack()))...)
}
