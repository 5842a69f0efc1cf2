package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// stallDuring returns how long the machine kept this process from running while f ran.
// It asks the kernel where it can, since a library that hogs its Ps would also make a
// goroutine late, and so excuse itself.
func stallDuring(f func()) time.Duration {
	before, ok := kernelsStall()
	if !ok {
		return oversleepDuring(f)
	}
	f()
	after, _ := kernelsStall()
	return after - before
}

// kernelsStall adds up, on Linux, the time that our threads have waited for a core
// and the time that a hypervisor has taken the cores away.
func kernelsStall() (total time.Duration, ok bool) {
	threads, _ := filepath.Glob("/proc/self/task/*/schedstat")
	for _, path := range threads {
		var running, waiting time.Duration
		text, _ := os.ReadFile(path) // the thread may have ended
		_, _ = fmt.Sscan(string(text), &running, &waiting)
		total, ok = total+waiting, ok || running > 0
	}
	const tick = 10 * time.Millisecond
	var other, stolen int64
	text, _ := os.ReadFile("/proc/stat")
	_, _ = fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d %d", &other, &other, &other, &other, &other, &other, &other, &stolen)
	return total + time.Duration(stolen)*tick, ok
}

// oversleepDuring returns the most by which a sleeping goroutine woke late while f ran.
func oversleepDuring(f func()) (worst time.Duration) {
	const nap = time.Millisecond
	over, last := make(chan struct{}), time.Now()
	result := Go(func() (worst time.Duration) {
		for done := false; !done; {
			done = IsOpen(over)
			time.Sleep(nap)
			now := time.Now()
			worst, last = max(worst, now.Sub(last)-nap), now
		}
		return worst
	})
	defer func() { // f may end its goroutine
		close(over)
		worst = <-result
	}()
	f()
	return 0
}
