package sched

import "syscall"

// yieldCore lets any other thread that wants this core have it.
func yieldCore() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
