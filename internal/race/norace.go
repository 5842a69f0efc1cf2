//go:build !race

package race

// Enabled is whether this is a race build.
const Enabled = false

// A Mutex locks only in race builds.
type Mutex struct{}

// Lock does nothing.
func (Mutex) Lock() {}

// Unlock does nothing.
func (Mutex) Unlock() {}
