package sys

import (
	"sync/atomic"
	"syscall"
	"time"
)

// The runtime's monitor thread, which preempts long-running goroutines, sleeps
// while every P is idle: until the next timer, or until a system call that the
// scheduler hears of. Raw calls do not wake it, so a handler that they led to
// could keep its P from every other goroutine for up to a minute.

var (
	monitorDue   atomic.Bool // a timer is set, and the monitor cannot sleep past it
	monitorTimer *time.Timer // belongs to whoever sets monitorDue
)

// KeepPreemptive has the runtime's monitor awake within 10 ms. A goroutine that
// makes only raw calls calls it whenever it has slept. Waking the monitor is
// dear, and this does so at most once in that time.
func KeepPreemptive() {
	const bound = 10 * time.Millisecond
	if monitorDue.Load() || !monitorDue.CompareAndSwap(false, true) {
		return
	}
	if monitorTimer == nil {
		monitorTimer = time.AfterFunc(time.Hour, func() { monitorDue.Store(false) })
	}
	monitorTimer.Reset(bound)
	_, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0)
}
