//go:build !linux

package sched

// keepPreemptive has nothing to do where no system call is made raw.
func keepPreemptive() {}

// yieldCore has no call to make that all these systems offer to Go.
func yieldCore() {}
