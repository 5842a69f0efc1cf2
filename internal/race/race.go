//go:build race

package race

import "sync"

// Enabled is whether this is a race build.
const Enabled = true

// A Mutex locks only in race builds.
type Mutex struct {
	mu       sync.Mutex
	disabled bool
}

// Disable makes the Mutex do nothing, as in other builds, so that a test can show
// the detector the code that is shipped. It must come before any use.
func (m *Mutex) Disable() { m.disabled = true }

// Lock locks m.
func (m *Mutex) Lock() {
	if !m.disabled {
		m.mu.Lock()
	}
}

// Unlock unlocks m.
func (m *Mutex) Unlock() {
	if !m.disabled {
		m.mu.Unlock()
	}
}
