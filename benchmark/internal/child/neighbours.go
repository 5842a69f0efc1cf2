package child

import (
	"sync/atomic"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// computed is the time for which the computing goroutines have really run.
var computed atomic.Int64

// startNeighbours gives the process other things to do, for as long as it lives.
func startNeighbours(n work.Neighbours) {
	for range n.Computing {
		go compute()
	}
	if n.Garbage {
		go litter()
	}
}

// compute never blocks or yields. A step that takes long was preempted, and is not counted.
func compute() {
	const steps, preempted = 10_000, 200 * time.Microsecond
	for {
		start := time.Now()
		work.Burn(steps)
		if took := time.Since(start); took < preempted {
			computed.Add(int64(took))
		}
	}
}

// litter keeps the collector running: it renews a 16 MiB heap of pointers 25 times a second.
// It goes by the clock, so that it makes the same garbage beside every contestant.
func litter() {
	type node struct {
		next *node
		_    [120]byte
	}
	lists := make([]*node, 20)
	for i, due := 0, time.Now(); ; i = (i + 1) % len(lists) {
		lists[i] = nil
		for range 16 << 20 / 128 / len(lists) {
			lists[i] = &node{next: lists[i]}
		}
		due = due.Add(2 * time.Millisecond)
		time.Sleep(time.Until(due))
	}
}

// otherCPU is the process's CPU time, less that of the computing goroutines.
func otherCPU() time.Duration {
	var usage syscall.Rusage
	Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano() - computed.Load())
}
