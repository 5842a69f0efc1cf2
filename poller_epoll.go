//go:build linux && !netpoll_portable && !netpoll_kqueue

package netpoll

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sched"
	"github.com/netpoll/netpoll/internal/sys"
)

// A poller is an epoll instance. Its descriptor is readable when it has events, so
// it sleeps in the runtime's own poller, where it holds neither a thread nor a P.
type poller struct {
	epoll int
	file  *os.File
	conn  syscall.RawConn

	raw     [eventsPerRound]unix.EpollEvent
	events  []event
	err     error
	fetched func(uintptr) bool // made once, to save an allocation per sleep
}

func newPoller() (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(epoll, true) // or os.NewFile would not register it
	p := &poller{epoll: epoll, file: os.NewFile(uintptr(epoll), "epoll"), events: make([]event, 0, eventsPerRound)}
	if err == nil {
		err = p.file.SetReadDeadline(time.Time{}) // fails if the runtime could not register it
	}
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, p.close())
	}
	p.fetched = func(uintptr) bool {
		p.fetch()
		return len(p.events) > 0 || p.err != nil
	}
	return p, nil
}

func (p *poller) close() error { return p.file.Close() }

func (p *poller) watch(fd int, t token, was, want readiness) error {
	op := unix.EPOLL_CTL_MOD
	switch {
	case want == 0: // an empty mask would still report hang-ups, over and over
		op = unix.EPOLL_CTL_DEL
	case was == 0:
		op = unix.EPOLL_CTL_ADD
	}
	e := unix.EpollEvent{Fd: int32(t.slot), Pad: int32(t.generation)}
	if want&readable != 0 {
		e.Events |= unix.EPOLLIN
	}
	if want&writable != 0 {
		e.Events |= unix.EPOLLOUT
	}
	if want&hungUp != 0 {
		e.Events |= unix.EPOLLRDHUP
	}
	if want&onEdge != 0 {
		e.Events |= unix.EPOLLET
	}
	_, err := sys.Fault(sys.CallPollControl, 0)
	if err == nil {
		err = unix.EpollCtl(p.epoll, op, fd, &e)
	}
	return os.NewSyscallError("epoll_ctl", err)
}

func (p *poller) poll(limit time.Duration) ([]event, error) {
	switch {
	case limit == sched.Sleep:
		err := p.conn.Read(p.fetched)
		if err == os.ErrDeadlineExceeded { // roused
			p.fetch()
			err = p.file.SetReadDeadline(time.Time{})
		}
		if err != nil {
			return nil, err
		}
	case limit > 0 && !sys.Readable(p.epoll, limit): // epoll_wait would count in milliseconds
		return nil, nil
	default:
		p.fetch()
	}
	if p.err == unix.EINTR {
		return nil, nil
	}
	return p.events, os.NewSyscallError("epoll_wait", p.err)
}

func (p *poller) rouse() {
	if sys.Readable(p.epoll, 0) {
		_ = p.file.SetReadDeadline(time.Unix(1, 0)) // fails only once the file is closed
	}
}

func (p *poller) fetch() {
	p.events = p.events[:0]
	if _, p.err = sys.Fault(sys.CallPollWait, 0); p.err != nil {
		return
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&p.raw)), eventsPerRound, 0, 0, 0)
	if errno != 0 {
		p.err = errno
		return
	}
	for _, raw := range p.raw[:n] {
		e := event{token: token{uint32(raw.Fd), uint32(raw.Pad)}}
		if raw.Events&unix.EPOLLIN != 0 {
			e.what |= readable
		}
		if raw.Events&unix.EPOLLOUT != 0 {
			e.what |= writable
		}
		if raw.Events&unix.EPOLLRDHUP != 0 {
			e.what |= readable | hungUp
		}
		if raw.Events&(unix.EPOLLHUP|unix.EPOLLERR) != 0 {
			e.what |= readable | writable | hungUp
		}
		p.events = append(p.events, e)
	}
}
