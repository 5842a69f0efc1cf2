package kqueue

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var conditions = [...]uint32{Read: unix.EPOLLIN | unix.EPOLLRDHUP, Write: unix.EPOLLOUT}

// A Queue imitates a kqueue with an epoll instance for each filter.
type Queue struct {
	sets   [2]unix.PollFd
	first  Filter // they take turns, so that neither starves
	raw    [MaxEvents]unix.EpollEvent
	events [MaxEvents]Event

	mu    sync.Mutex
	modes [2]map[int]uint32 // how each descriptor was last registered afresh
}

// Open returns an empty queue.
func Open() (*Queue, error) {
	q := &Queue{sets: [2]unix.PollFd{{Fd: -1}, {Fd: -1}}, modes: [2]map[int]uint32{{}, {}}}
	for filter := range q.sets {
		fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			_ = q.Close()
			return nil, err
		}
		q.sets[filter] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	}
	return q, nil
}

// Close releases the queue.
func (q *Queue) Close() error {
	return errors.Join(unix.Close(int(q.sets[Read].Fd)), unix.Close(int(q.sets[Write].Fd)))
}

// Change applies one change, and may be called during a Wait.
func (q *Queue) Change(fd int, filter Filter, action Action) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	set, e := int(q.sets[filter].Fd), unix.EpollEvent{Fd: int32(fd), Events: conditions[filter]}
	switch action {
	case Delete:
		return unix.EpollCtl(set, unix.EPOLL_CTL_DEL, fd, nil)
	case AddClear:
		e.Events |= unix.EPOLLET
	}
	err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &e)
	switch err {
	case nil:
		q.modes[filter][fd] = e.Events
	case unix.EEXIST:
		e.Events = q.modes[filter][fd]
		err = unix.EpollCtl(set, unix.EPOLL_CTL_MOD, fd, &e)
	}
	return err
}

// Wait returns the pending events, after waiting up to limit for one, or without
// end if that is negative. They are valid until the next call.
func (q *Queue) Wait(limit time.Duration) ([]Event, error) {
	var timeout *unix.Timespec
	if spec := unix.NsecToTimespec(int64(limit)); limit >= 0 {
		timeout = &spec
	}
	if _, err := unix.Ppoll(q.sets[:], timeout, nil); err != nil {
		return nil, err
	}
	events := q.collect(q.first, q.events[:0])
	q.first ^= Write
	return q.collect(q.first, events), nil
}

func (q *Queue) collect(filter Filter, events []Event) []Event {
	const shut = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR
	n, _ := unix.EpollWait(int(q.sets[filter].Fd), q.raw[len(events):], 0) // fails if there is no room
	for _, raw := range q.raw[len(events):][:max(n, 0)] {
		events = append(events, Event{FD: int(raw.Fd), Filter: filter, EOF: raw.Events&shut != 0})
	}
	return events
}
