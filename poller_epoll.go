//go:build linux && !netpoll_portable && !netpoll_kqueue

package netpoll

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
)

// A poller is an epoll instance. It never blocks in epoll_wait, which would tie
// up a thread and, for a while, its P. Its descriptor is readable when it has
// events, so it waits for that in the runtime's own poller.
type poller struct {
	epoll int
	bell  int // an eventfd in the set, for yield
	file  *os.File
	conn  syscall.RawConn

	raw      [eventsPerRound]unix.EpollEvent
	events   []event
	err      error
	unbroken int // events since the goroutine last slept

	stirAfter atomic.Int64 // the instant from which stir may look; zero while awake

	tryPoll, ringOnce func(uintptr) bool // made once, to save an allocation per call
}

const (
	bellSlot     = -1
	stirInterval = 50 * time.Microsecond
)

func newPoller() (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(epoll, true) // or os.NewFile would not register it
	p := &poller{epoll: epoll, file: os.NewFile(uintptr(epoll), "epoll"), events: make([]event, 0, eventsPerRound)}
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	if err == nil {
		err = p.addBell()
	}
	if err != nil {
		return nil, errors.Join(err, p.file.Close())
	}
	p.tryPoll = func(uintptr) bool {
		if p.fetch(); len(p.events) > 0 || p.err != nil {
			return true
		}
		p.unbroken = 0
		p.stirAfter.Store(int64(now().add(stirInterval)))
		return false
	}
	p.ringOnce = func(uintptr) bool {
		if p.unbroken == 0 {
			return true
		}
		p.unbroken = 0
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, err := unix.Write(p.bell, one[:])
		return err != nil
	}
	return p, nil
}

func (p *poller) addBell() (err error) {
	if p.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	// Edge-triggered, so that it never has to be read.
	err = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, p.bell, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: bellSlot})
	if err != nil {
		return errors.Join(os.NewSyscallError("epoll_ctl", err), unix.Close(p.bell))
	}
	return nil
}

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

func (p *poller) poll(wait bool) ([]event, error) {
	if !wait {
		p.fetch()
	} else if err := p.sleepUntil(p.tryPoll); err != nil {
		return nil, err
	}
	p.unbroken += len(p.events)
	if p.err == unix.EINTR {
		return nil, nil
	}
	return p.events, os.NewSyscallError("epoll_wait", p.err)
}

// sleepUntil calls done, and again whenever the epoll instance may have events.
// It returns early, with no events, if it is stirred.
func (p *poller) sleepUntil(done func(uintptr) bool) error {
	p.events, p.err = p.events[:0], nil
	err := p.conn.Read(done)
	sys.KeepPreemptive()
	if p.stirAfter.Load() != 0 {
		p.stirAfter.Store(0)
	}
	if err == os.ErrDeadlineExceeded {
		return p.file.SetReadDeadline(time.Time{})
	}
	return err
}

// stir lets requests be read while a run of woken handlers keeps every P busy.
// Left to the runtime they would wait for the end of it, and then all block
// together while the Ps stand idle.
func (p *poller) stir() {
	after := p.stirAfter.Load()
	if !instant(after).passed() || !p.stirAfter.CompareAndSwap(after, int64(now().add(stirInterval))) {
		return
	}
	if sys.Readable(p.epoll) {
		_ = p.file.SetReadDeadline(epoch)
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
		if raw.Fd == bellSlot {
			continue
		}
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

// yield now and then passes through the runtime's poller. The runtime looks at
// its own sockets only when a P has nothing to run, so a reactor that is always
// runnable would leave package net, and the other reactors, to wait 10 ms.
func (p *poller) yield() {
	if p.unbroken < 4*eventsPerRound || p.sleepUntil(p.ringOnce) != nil {
		runtime.Gosched()
	}
}
