//go:build (darwin || dragonfly || freebsd || netbsd || openbsd || (linux && netpoll_kqueue)) && !netpoll_portable

package netpoll

import (
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/kqueue"
	"github.com/netpoll/netpoll/internal/sys"
)

// A poller is a kqueue. It blocks in kevent, as the runtime's poller cannot
// watch one kqueue from another.
//
// A kevent has no room for a token on every system, so events are matched to
// their owners by descriptor number. That is safe only if the owner was there
// before the fetch began: otherwise the event may be its predecessor's.
type poller struct {
	queue  *kqueue.Queue
	events [eventsPerRound]event

	mu      sync.Mutex
	owners  map[int]registration
	fetches uint64 // begun so far
}

const _ = uint(eventsPerRound - kqueue.MaxEvents) // a fetch must fit in a round

type registration struct {
	token token
	want  readiness
	since uint64 // the poller's fetches when it was made
}

// reportedBy lists what each filter can tell.
var reportedBy = [...]readiness{kqueue.Read: readable | hungUp, kqueue.Write: writable}

func newPoller() (*poller, error) {
	queue, err := kqueue.Open()
	if err != nil {
		return nil, os.NewSyscallError("kqueue", err)
	}
	return &poller{queue: queue, owners: map[int]registration{}}, nil
}

// rouse has nothing to do, as the kernel wakes a sleeping poll itself.
func (*poller) rouse() {}

func (p *poller) close() error { return p.queue.Close() }

func (p *poller) watch(fd int, t token, was, want readiness) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case want == 0:
		delete(p.owners, fd)
	case was == 0:
		p.owners[fd] = registration{t, want, p.fetches}
	default:
		p.owners[fd] = registration{t, want, p.owners[fd].since}
	}
	_, err := sys.Fault(sys.CallPollControl, 0)
	for filter := kqueue.Read; filter <= kqueue.Write && err == nil; filter++ {
		err = p.change(fd, filter, was, want)
	}
	return os.NewSyscallError("kevent", err)
}

// change replaces a filter whose task has changed. Adding it again would leave it in its old mode.
func (p *poller) change(fd int, filter kqueue.Filter, was, want readiness) error {
	if (was^want)&(reportedBy[filter]|onEdge) == 0 {
		return nil
	}
	if was&reportedBy[filter] != 0 {
		if err := p.queue.Change(fd, filter, kqueue.Delete); err != nil && err != syscall.ENOENT {
			return err
		}
	}
	if want&reportedBy[filter] == 0 {
		return nil
	}
	return p.queue.Change(fd, filter, modeFor(filter, want))
}

func modeFor(filter kqueue.Filter, want readiness) kqueue.Action {
	// A hang-up comes only with the read filter, which unread input would otherwise keep firing.
	if want&onEdge != 0 || want&reportedBy[filter] == hungUp {
		return kqueue.AddClear
	}
	return kqueue.Add
}

func (p *poller) poll(limit time.Duration) ([]event, error) {
	fetched, err := p.fetch(limit)
	if err != nil && err != syscall.EINTR && err != syscall.ETIMEDOUT {
		return nil, os.NewSyscallError("kevent", err)
	}
	return p.match(fetched), nil
}

func (p *poller) fetch(limit time.Duration) ([]kqueue.Event, error) {
	if _, err := sys.Fault(sys.CallPollWait, 0); err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.fetches++
	p.mu.Unlock()
	return p.queue.Wait(limit)
}

// match addresses the latest fetch's events to their owners.
func (p *poller) match(fetched []kqueue.Event) []event {
	p.mu.Lock()
	defer p.mu.Unlock()
	events := p.events[:0]
	for _, e := range fetched {
		owner, what := p.owners[e.FD], reportedBy[e.Filter]
		if !e.EOF {
			what &^= hungUp
		}
		switch {
		case owner.want&what == 0:
		case owner.since != p.fetches:
			events = append(events, event{owner.token, what})
		case modeFor(e.Filter, owner.want) == kqueue.AddClear:
			// If the event was this owner's after all, it must come again.
			_ = p.queue.Change(e.FD, e.Filter, kqueue.AddClear) // the filter exists, so this needs no memory
		}
	}
	return events
}
