//go:build race

package netpoll

import "sync"

// SafeLinkBuffer is another name for [LinkBuffer] in race builds, where each of
// its methods takes a lock.
type SafeLinkBuffer = LinkBuffer

// Tests written for cloudwego/netpoll pass a LinkBuffer between goroutines with
// no synchronisation, and count on this lock. Connections never use it.
type raceMutex = sync.Mutex
