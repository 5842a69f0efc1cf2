// Package bubble lets the library live with package testing/synctest.
//
// A test can run in a bubble, which has a fake clock. Every goroutine, channel and
// timer that is made there belongs to the bubble, and must be gone or unused when
// it ends. The process dies if one is used from outside, or if a sync.Cond wakes
// one of its goroutines from outside. A real timer that is reset inside never fires.
// So what the whole process shares must be made, set and waited for outside.
package bubble

import (
	"runtime"
	"sync"
	"time"
)

// Inside reports whether the calling goroutine is in a bubble. It costs as much as time.Now.
func Inside() bool { return isFake(time.Now()) }

// isFake knows a bubble's clock, which starts in 2000, by its lack of a monotonic
// reading. A real clock lacks one too if it is wrongly set, to before 1885 or after 2156.
func isFake(now time.Time) bool {
	return now == now.Round(0) && now.UTC().Year() >= 2000 && now.UTC().Year() <= 2156 //nolint:staticcheck // Equal would ignore the reading
}

// agentLife is how long the agent waits for another call.
const agentLife = 100 * time.Millisecond

// The agent is a goroutine outside every bubble, which starts calls for those inside.
var agent struct {
	sync.Mutex // held while a call is passed to it
	running    bool
}

var calls = make(chan func())

// Outside calls f on a goroutine that is in no bubble, and waits for it. The clock
// of the caller's bubble stands still meanwhile. It may force a garbage collection.
func Outside(f func()) {
	var done sync.Mutex // unlike a channel or a WaitGroup, it belongs to no bubble
	done.Lock()
	agent.Lock()
	if !agent.running {
		agent.running = true
		startAgent()
	}
	calls <- func() { f(); done.Unlock() }
	agent.Unlock()
	done.Lock()
}

// startAgent uses a finalizer, the one thing that a bubble can start and does not own.
func startAgent() {
	runtime.SetFinalizer(new(*byte), func(**byte) { go runAgent() }) // a pointer, as tiny objects share their fate
	runtime.GC()
}

func runAgent() {
	for {
		idle := time.NewTimer(agentLife)
		select {
		case call := <-calls:
			idle.Stop()
			go call()
		case <-idle.C:
			if agent.TryLock() { // or else a call is on its way
				agent.running = false
				agent.Unlock()
				return
			}
		}
	}
}
