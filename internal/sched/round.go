package sched

import (
	"sync"

	"github.com/netpoll/netpoll/internal/worker"
)

// A Round is the work that some events have given rise to: tasks for the workers,
// and goroutines that were woken. The zero Round is empty.
type Round struct {
	Tasks []worker.Task

	woke    bool
	unbegun sync.WaitGroup
	last    worker.Task
}

// Follow has the round wait for the goroutine that c has just woken, if there is
// one. The caller holds c's lock.
func (r *Round) Follow(c *Cond) {
	if c.woken && c.follower == nil {
		c.follower, r.woke = r, true
		r.unbegun.Add(1)
	}
}

// Woke reports whether the round includes a goroutine that was woken.
func (r *Round) Woke() bool { return r.woke }

// Start passes the P to the round's work, and returns when all of it has begun.
// The round is then empty again.
func (r *Round) Start(workers *worker.Pool) {
	if n := len(r.Tasks); n > 0 {
		r.unbegun.Add(1)
		r.last, r.Tasks[n-1] = r.Tasks[n-1], (*lastTask)(r)
		workers.SubmitNext(r.Tasks...)
		clear(r.Tasks)
	}
	r.unbegun.Wait()
	r.Tasks, r.woke, r.last = r.Tasks[:0], false, nil
}

// A lastTask wakes the poller and then runs its round's last task.
type lastTask Round

func (t *lastTask) Run() {
	task := t.last
	t.unbegun.Done()
	task.Run()
}

// A Cond is a [sync.Cond] whose waiters a [Round] can follow. Every method needs its lock held.
type Cond struct {
	cond     sync.Cond
	waiting  bool // someone has begun to wait since the last Broadcast
	woken    bool // a Broadcast has woken someone, who has yet to run
	follower *Round
}

// Init must come first.
func (c *Cond) Init(lock sync.Locker) { c.cond.L = lock }

// Wait releases the lock until the next Broadcast.
func (c *Cond) Wait() {
	c.waiting = true
	c.cond.Wait()
	if c.woken = false; c.follower != nil {
		c.follower.unbegun.Done()
		c.follower = nil
	}
}

// Broadcast wakes every waiter.
func (c *Cond) Broadcast() {
	if c.waiting {
		c.waiting, c.woken = false, true
		c.cond.Broadcast()
	}
}
