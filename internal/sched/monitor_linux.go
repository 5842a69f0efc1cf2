package sched

import (
	"math"
	"sync/atomic"
	"syscall"
	"time"
)

// The runtime's monitor thread, which preempts long-running goroutines, sleeps
// while every P is idle: until the next timer, or until a system call that the
// scheduler hears of. Raw calls do not wake it, so a handler that they led to
// could keep its P from every other goroutine for up to a minute.

// monitorBound is the longest that the monitor may sleep while there is traffic.
const monitorBound = 10 * time.Millisecond

// The states of the timer that the monitor cannot sleep past.
const (
	timerOff = iota
	timerSet
	timerWanted // and is to be set again when it fires
)

var (
	monitorState atomic.Int32
	monitorTimer *time.Timer // belongs to whoever leaves timerOff
)

// keepPreemptive has the runtime's monitor awake within 10 ms. A goroutine that
// makes only raw calls calls it whenever it has slept. Waking the monitor is
// dear, so this does it once, and leaves it to a timer until traffic stops.
func keepPreemptive() {
	if monitorState.Load() == timerWanted || monitorState.Swap(timerWanted) != timerOff {
		return
	}
	if monitorTimer == nil {
		monitorTimer = time.AfterFunc(math.MaxInt64, func() {
			if monitorState.Add(-1) == timerSet {
				monitorTimer.Reset(monitorBound)
			}
		})
	}
	monitorTimer.Reset(monitorBound)
	_, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0)
}
