//go:build !race

package race

// A Mutex locks only in race builds.
type Mutex struct{}

// Lock does nothing.
func (Mutex) Lock() {}

// Unlock does nothing.
func (Mutex) Unlock() {}
