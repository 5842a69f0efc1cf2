//go:build netpoll_debug

package assert

// Enabled is whether this is a debug build.
const Enabled = true
