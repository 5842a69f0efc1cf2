//go:build race

package race

import "sync"

// Enabled is whether this is a race build.
const Enabled = true

// A Mutex locks only in race builds.
type Mutex = sync.Mutex
