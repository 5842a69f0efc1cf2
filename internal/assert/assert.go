// Package assert checks invariants in builds with the tag netpoll_debug.
package assert

// That panics, in a debug build, unless the invariant holds.
func That(holds bool, invariant string) {
	if Enabled && !holds {
		panic("netpoll: broken invariant: " + invariant)
	}
}
