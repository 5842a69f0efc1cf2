//go:build unix

package race

import "syscall"

// Package syscall tells the detector that every Write happens before any later
// Read that succeeds, and package net relies on that. The address on which they
// synchronise is private, so the only way to join in is to make those calls, empty.

// BeforeWrite precedes a system call that sends, unless that is syscall.Write.
func BeforeWrite() {
	if Enabled {
		_, _ = syscall.Write(-1, nil)
	}
}

// AfterRead follows a system call that received from fd, unless that was syscall.Read.
func AfterRead(fd int) {
	if Enabled {
		_, _ = syscall.Read(fd, nil)
	}
}
