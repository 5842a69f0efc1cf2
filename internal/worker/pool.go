// Package worker runs tasks that may block on as few goroutines as it can.
package worker

import (
	"slices"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
)

// A Task is a piece of work. Run may block for ever, and must not panic.
type Task interface{ Run() }

// idleLife is how long a worker must go unused before it exits, which it does
// within twice that. A goroutine is cheap to start, and goleak waits only 400 ms.
const idleLife = 100 * time.Millisecond

// A Pool runs tasks in the order given. The zero Pool is ready, and holds no goroutine.
//
// One invariant keeps a blocked task from delaying the rest: while a task is
// queued, some worker is on its way to the queue. A worker that takes a task
// summons the next only if none is on its way, so on a P of its own a batch of
// quick tasks costs two wake-ups however long it is.
type Pool struct {
	// OnIdle, if set before first use, is called by a worker that has run out of tasks.
	OnIdle func()
	// InBubble, if set before first use, says that the pool belongs to a synctest
	// bubble. Its workers start there, and none stays idle, so that the bubble can end.
	InBubble bool

	mu       sync.Mutex
	queue    []Task // waiting tasks are queue[next:]
	next     int
	summoned int // workers on their way to the queue
	workers  int
	idle     []chan bool // parked workers, longest idle first; true means work, false exit
	unused   int         // fewest idle workers since the last reaping
	reaper   *time.Timer // set while any worker is idle
}

// Submit queues tasks. It never blocks.
func (p *Pool) Submit(tasks ...Task) {
	p.mu.Lock()
	p.enqueue(tasks)
	p.unlock()
}

// SubmitNext is Submit for a caller that is about to wait. It always summons a
// worker, which the runtime then runs next: one that was summoned earlier may be
// queued behind other goroutines.
func (p *Pool) SubmitNext(tasks ...Task) {
	p.mu.Lock()
	p.enqueue(tasks)
	p.summonAndUnlock()
}

func (p *Pool) enqueue(tasks []Task) {
	if p.next > len(p.queue)/2 {
		waiting := copy(p.queue, p.queue[p.next:])
		clear(p.queue[waiting:])
		p.queue, p.next = p.queue[:waiting], 0
	}
	p.queue = append(p.queue, tasks...)
}

// Busy counts the workers that are running a task.
func (p *Pool) Busy() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.workers - len(p.idle) - p.summoned
}

// unlock restores the pool's invariant and releases mu.
func (p *Pool) unlock() {
	if p.summoned > 0 || p.next == len(p.queue) {
		p.mu.Unlock()
		return
	}
	p.summonAndUnlock()
}

func (p *Pool) summonAndUnlock() {
	p.summoned++
	last := len(p.idle) - 1
	if last < 0 {
		p.workers++
		p.mu.Unlock()
		p.startWorker()
		return
	}
	wake := p.idle[last]
	p.idle, p.unused = p.idle[:last], min(p.unused, last)
	p.mu.Unlock()
	wake <- true
}

func (p *Pool) startWorker() {
	if !p.InBubble && bubble.Inside() { // the worker will go on to run other tasks
		bubble.Outside(p.startWorker)
		return
	}
	go p.work()
}

func (p *Pool) work() {
	inTask := false
	defer func() {
		if inTask { // the task called runtime.Goexit
			p.mu.Lock()
			p.workers--
			p.mu.Unlock()
		}
	}()
	wake := make(chan bool, 1)
	for wanted := true; wanted; wanted = <-wake {
		p.mu.Lock()
		p.summoned--
		for p.next < len(p.queue) {
			task := p.queue[p.next]
			p.queue[p.next] = nil
			p.next++
			p.unlock()
			inTask = true
			task.Run()
			inTask = false
			p.mu.Lock()
		}
		if p.InBubble {
			p.workers--
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, wake)
		if p.reaper == nil {
			p.reaper = time.AfterFunc(idleLife, p.reap)
		}
		p.mu.Unlock()
		if p.OnIdle != nil {
			p.OnIdle()
		}
	}
}

// reap dismisses the workers that nothing has needed since it last ran.
func (p *Pool) reap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, wake := range p.idle[:p.unused] {
		wake <- false
	}
	p.workers -= p.unused
	p.idle = slices.Delete(p.idle, 0, p.unused)
	if p.unused = len(p.idle); p.unused > 0 {
		p.reaper.Reset(idleLife)
		return
	}
	p.idle, p.reaper = nil, nil
}
