package sched

import (
	"runtime"
	"sync"
)

// A requeuer is kept in a pool, so that Requeue allocates nothing.
type requeuer struct {
	reached sync.WaitGroup
	reach   func()
}

var requeuers = sync.Pool{New: func() any {
	r := new(requeuer)
	r.reach = r.reached.Done
	return r
}}

// Requeue lets the goroutines in this P's own queue run, and starts a new time
// slice. Unlike runtime.Gosched it does not wait behind the global queue, where
// computing goroutines go when they are preempted. It does wait for any that the
// runtime has since moved to this P.
func Requeue() {
	r := requeuers.Get().(*requeuer)
	r.reached.Add(1)
	go r.reach()
	go func() {}() // takes the place of the goroutine that is to run next, and sends that one to the back
	r.reached.Wait()
	requeuers.Put(r)
}

// padGlobalQueue lets a P run more of its own queue between two computing
// goroutines. After every 61 from there, the runtime takes one goroutine from the
// global queue. Where that holds only computing ones, handlers that each start or
// wake a goroutine get 61 requests served in a time slice. The goroutines added
// here use up those picks, and end at once.
func padGlobalQueue() {
	for i := 0; i < 32; i++ {
		go runtime.Gosched()
	}
}
