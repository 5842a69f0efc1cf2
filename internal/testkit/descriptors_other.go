//go:build !unix

package testkit

// descriptors finds none: a handle count would include the runtime's threads and events.
func descriptors(bool) []string { return nil }
