package worker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// hang only ends a test that would never finish.
const hang = 20 * time.Second

type taskFunc func()

func (f taskFunc) Run() { f() }

func eventually(t *testing.T, holds func() bool, what string) {
	t.Helper()
	require.Eventually(t, holds, hang, time.Millisecond, what)
}

func (p *Pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.workers
}

func awaitRest(t *testing.T, p *Pool) {
	t.Helper()
	eventually(t, func() bool { return p.Busy() == 0 }, "every worker to finish")
}

// occupy returns once n tasks are blocked at the same time.
func occupy(t *testing.T, p *Pool, n int) (finish func()) {
	t.Helper()
	var begun atomic.Int64
	gate := make(chan struct{})
	tasks := make([]Task, n)
	for i := range tasks {
		tasks[i] = taskFunc(func() {
			begun.Add(1)
			<-gate
		})
	}
	p.Submit(tasks...)
	eventually(t, func() bool { return begun.Load() == int64(n) }, "every task to begin")
	return func() {
		close(gate)
		awaitRest(t, p)
	}
}

// Workers may overtake each other once they have their tasks, so a trial can be
// spoilt. On one processor that takes a preemption, and a wrong order never passes.
func TestTasksRunInOrder(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const tasks = 100
	eventually(t, func() bool {
		var (
			p     Pool
			mu    sync.Mutex
			next  int
			order = make(chan int, tasks)
			add   func()
		)
		add = func() { // each task adds two more, which makes the queue grow and move
			mu.Lock()
			defer mu.Unlock()
			for i := 0; i < 2 && next < tasks; i++ {
				id := next
				next++
				p.Submit(taskFunc(func() {
					order <- id
					add()
				}))
			}
		}
		add()
		for want := 0; want < tasks; want++ {
			if <-order != want {
				return false
			}
		}
		return true
	}, "tasks to run in order")
}

func TestBlockedTasksDoNotDelayTheRest(t *testing.T) {
	const blocked = 50
	var (
		p   Pool
		ran atomic.Bool
	)
	assert.Zero(t, p.Busy())
	finish := occupy(t, &p, blocked)
	assert.Equal(t, blocked, p.Busy())
	p.Submit(taskFunc(func() { ran.Store(true) }))
	eventually(t, ran.Load, "a task behind blocked ones")
	finish()
}

func TestConcurrentSubmitsRunEveryTaskOnce(t *testing.T) {
	const submitters, each = 8, 1000
	var (
		p         Pool
		runs      [submitters * each]atomic.Int32
		total     atomic.Int32
		submitted sync.WaitGroup
	)
	for s := 0; s < submitters; s++ {
		submitted.Add(1)
		go func(mine []atomic.Int32) {
			defer submitted.Done()
			for i := range mine {
				count := &mine[i]
				p.Submit(taskFunc(func() {
					count.Add(1)
					total.Add(1)
				}))
			}
		}(runs[s*each:][:each])
	}
	submitted.Wait()
	eventually(t, func() bool { return int(total.Load()) >= len(runs) }, "every task to run")
	awaitRest(t, &p)
	for i := range runs {
		require.EqualValues(t, 1, runs[i].Load(), "task %d", i)
	}
}

func TestGoexitCostsOnlyItsWorker(t *testing.T) {
	var (
		p   Pool
		ran atomic.Bool
	)
	exit := taskFunc(runtime.Goexit)
	p.Submit(exit, exit, taskFunc(func() { ran.Store(true) }))
	eventually(t, ran.Load, "a task behind ones that exit")
	awaitRest(t, &p)
	occupy(t, &p, 3)()
}

func TestIdleWorkersAreReapedAndThePoolStartsAgain(t *testing.T) {
	t.Parallel()
	var p Pool
	for round := 0; round < 2; round++ {
		occupy(t, &p, 10)()
		eventually(t, func() bool { return p.size() == 0 }, "idle workers to exit")
	}
}

func TestLightLoadDoesNotKeepSpareWorkers(t *testing.T) {
	t.Parallel()
	const burst, handful = 50, 4
	var p Pool
	finishLong := occupy(t, &p, 1)
	var quick sync.WaitGroup
	quick.Add(burst)
	for i := 0; i < burst; i++ {
		p.Submit(taskFunc(func() {
			quick.Done()
			quick.Wait() // so that each needs a worker of its own
		}))
	}
	quick.Wait()
	eventually(t, func() bool {
		p.Submit(taskFunc(func() {}))
		return p.size() <= handful
	}, "spare workers to exit")
	eventually(t, func() bool { return p.Busy() == 1 }, "the long task to keep its worker")
	finishLong()
}
