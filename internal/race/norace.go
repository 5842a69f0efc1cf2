//go:build !race

// Package race provides a lock that exists only for the race detector.
package race

// A Mutex locks only in race builds.
type Mutex struct{}

// Lock does nothing.
func (Mutex) Lock() {}

// Unlock does nothing.
func (Mutex) Unlock() {}
