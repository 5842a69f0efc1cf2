//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package kqueue

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	filters = [...]int{Read: unix.EVFILT_READ, Write: unix.EVFILT_WRITE}
	actions = [...]int{Add: unix.EV_ADD, AddClear: unix.EV_ADD | unix.EV_CLEAR, Delete: unix.EV_DELETE}
)

// A Queue is a kqueue.
type Queue struct {
	fd     int
	raw    [MaxEvents]unix.Kevent_t
	events [MaxEvents]Event
}

// Open returns an empty queue.
func Open() (*Queue, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Kqueue()
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	return &Queue{fd: fd}, nil
}

// Close releases the queue.
func (q *Queue) Close() error { return unix.Close(q.fd) }

// Change applies one change, and may be called during a Wait.
func (q *Queue) Change(fd int, filter Filter, action Action) error {
	var change [1]unix.Kevent_t
	unix.SetKevent(&change[0], fd, filters[filter], actions[action])
	// With no room for an EV_ERROR event, the call itself fails.
	if _, err := unix.Kevent(q.fd, change[:], nil, nil); err != unix.EINTR { // which comes after the change
		return err
	}
	return nil
}

// Wait returns the pending events, after waiting up to limit for one, or without
// end if that is negative. They are valid until the next call.
func (q *Queue) Wait(limit time.Duration) ([]Event, error) {
	var timeout *unix.Timespec
	if spec := unix.NsecToTimespec(int64(limit)); limit >= 0 {
		timeout = &spec
	}
	n, err := unix.Kevent(q.fd, nil, q.raw[:], timeout)
	if err != nil {
		return nil, err
	}
	for i, raw := range q.raw[:n] {
		q.events[i] = Event{FD: int(raw.Ident), Filter: Read, EOF: raw.Flags&unix.EV_EOF != 0}
		if raw.Filter == unix.EVFILT_WRITE {
			q.events[i].Filter = Write
		}
	}
	return q.events[:n], nil
}
