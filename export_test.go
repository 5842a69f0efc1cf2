package netpoll

import "time"

// SetStallTimeout replaces the limit on waiting for a peer that makes no
// progress. It holds for the whole process.
func SetStallTimeout(d time.Duration) { stallTimeout.Store(int64(d)) }
