package netpoll

// RemoveRaceLock makes b run in a race build as it does in any other. It must
// come before any use.
func (b *LinkBuffer) RemoveRaceLock() { b.mu.Disable() }
