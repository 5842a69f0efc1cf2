// Package runner holds the user's way of starting goroutines, if they set one.
package runner

import (
	"context"
	"sync/atomic"

	"github.com/netpoll/netpoll/internal/worker"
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

// Task returns a task that passes task to the installed Func, or task itself if
// there is none. The Func is the user's code, so it too must run on a worker.
func Task(ctx context.Context, task worker.Task) worker.Task {
	if run := Custom(); run != nil {
		return &passedOn{run, ctx, task}
	}
	return task
}

type passedOn struct {
	run  Func
	ctx  context.Context
	task worker.Task
}

func (p *passedOn) Run() { p.run(p.ctx, p.task.Run) }
