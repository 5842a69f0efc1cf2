package sched

import (
	"syscall"

	"github.com/netpoll/netpoll/internal/sys"
)

// yieldCore lets any other thread that wants this core have it.
func yieldCore() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }

func keepPreemptive() { sys.KeepPreemptive() }
