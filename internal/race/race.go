//go:build race

package race

import "sync"

// A Mutex locks only in race builds.
type Mutex = sync.Mutex
