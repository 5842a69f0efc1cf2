//go:build netpoll_debug

package sys

import "sync/atomic"

var injector atomic.Pointer[func(Call, int) (int, error)]

// Inject has f consulted before every call. An error from f is returned in
// place of the call, and a positive limit shortens it. A nil f ends injection.
func Inject(f func(call Call, size int) (limit int, err error)) { injector.Store(&f) }

// Fault says how much of size a call may move, or how it must fail.
func Fault(call Call, size int) (int, error) {
	f := injector.Load()
	if f == nil || *f == nil {
		return size, nil
	}
	limit, err := (*f)(call, size)
	if limit > 0 {
		size = min(size, limit)
	}
	return size, err
}
