//go:build race

package race

import "sync"

// Enabled is whether this is a race build.
const Enabled = true

// A Mutex locks only in race builds.
type Mutex struct{ mu sync.Mutex }

// Lock locks m.
func (m *Mutex) Lock() { m.mu.Lock() }

// Unlock unlocks m.
func (m *Mutex) Unlock() { m.mu.Unlock() }
