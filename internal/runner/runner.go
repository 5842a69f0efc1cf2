// Package runner holds the user's way of starting goroutines, if they set one.
package runner

import (
	"context"
	"sync/atomic"
)

// A Func starts f asynchronously.
type Func = func(ctx context.Context, f func())

var custom atomic.Pointer[Func]

// Set installs run. A nil run restores the default.
func Set(run Func) { custom.Store(&run) }

// Custom returns the installed Func, or nil.
func Custom() Func {
	if run := custom.Load(); run != nil {
		return *run
	}
	return nil
}

// Go starts f with the installed Func, or else on a new goroutine.
func Go(ctx context.Context, f func()) {
	if run := Custom(); run != nil {
		run(ctx, f)
		return
	}
	go f()
}
