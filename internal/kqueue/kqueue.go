// Package kqueue makes the kevent calls, and hides how their structures differ
// between systems. On Linux it is a stand-in that behaves as kqueue(2) says, so
// that the code above it can be tested there. Methods return bare errnos.
package kqueue

// A Filter is a condition to watch for. A descriptor is registered, and
// reported, separately for each.
type Filter uint8

// The filters.
const (
	Read  Filter = iota // EVFILT_READ
	Write               // EVFILT_WRITE
)

// An Action is a change to a registration.
type Action uint8

// Adding a registration that exists has its condition examined again, but does
// not change its mode. Deleting one that does not gives ENOENT.
const (
	Add      Action = iota // EV_ADD: report the condition for as long as it holds
	AddClear               // EV_ADD|EV_CLEAR: report it now if it holds, and then when it is renewed
	Delete                 // EV_DELETE
)

// An Event is a condition that holds.
type Event struct {
	FD     int
	Filter Filter
	EOF    bool // that direction is shut, though input may remain
}

// MaxEvents is the most that one Wait returns.
const MaxEvents = 64
