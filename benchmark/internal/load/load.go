// Package load sends requests and checks every byte of the replies.
package load

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/rawsock"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

const (
	dialBatch  = 64               // connections opened at a time, well within any accept queue
	pacedBatch = 8                // the same, under a DialRate
	patience   = 10 * time.Second // for the last replies of a run
)

// Epoll is a load on one thread, with one send and one recv for a small volley of requests.
// A connection sends its next volley when the last is answered in full.
type Epoll struct {
	spec      work.Spec
	server    unix.Sockaddr
	epoll     int
	exchanges []exchange
	date      int    // see dateFromEnd
	conns     []conn // the idle ones, then the busy ones
	dials     int

	events    []unix.EpollEvent
	scratch   []byte
	epoch     time.Time
	volleys   int // begun so far
	inFlight  int
	latencies []time.Duration
	settledAt time.Duration
	unsettled int // how many latencies were taken before then
}

type conn struct {
	id, fd   int
	unsent   []byte
	expected []byte // what remains of the reply
	received []byte // only when replies may come in any order
	began    time.Duration
	blocked  bool // waits for room to send
}

// Connect opens every connection of spec and makes one request on each.
func Connect(spec work.Spec) (l *Epoll, err error) {
	l = &Epoll{
		spec:    spec,
		conns:   make([]conn, spec.Idle+spec.Conns),
		events:  make([]unix.EpollEvent, 256),
		scratch: make([]byte, 256<<10),
		epoch:   time.Now(),
	}
	for id := range l.conns {
		l.conns[id] = conn{id: id, fd: -1}
	}
	if l.server, err = sockaddr(spec); err != nil {
		return nil, err
	}
	if l.exchanges, err = exchanges(spec); err != nil {
		return nil, err
	}
	if spec.Protocol == work.HTTP || spec.Protocol == work.Room {
		l.date = dateFromEnd(l.exchanges[0].reply)
	}
	if l.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	if err := l.open(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Epoll) open() error {
	size, interval := dialBatch, time.Duration(0)
	if l.spec.DialRate > 0 {
		size, interval = pacedBatch, time.Duration(pacedBatch*float64(time.Second)/l.spec.DialRate)
	}
	due := l.now()
	for batch := range slices.Chunk(l.conns, size) {
		time.Sleep(due - l.now())
		due += interval
		if err := l.beginAll(batch); err != nil {
			return err
		}
		if err := l.drain(); err != nil {
			return err
		}
	}
	if l.spec.Protocol == work.Room {
		return l.settleRoom()
	}
	if l.spec.HalfFrame {
		for _, c := range l.conns[:l.spec.Idle] {
			if _, err := unix.Write(c.fd, l.exchanges[0].request[:l.spec.Size/2]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close releases every descriptor.
func (l *Epoll) Close() {
	for id := range l.conns {
		l.conns[id].close()
	}
	_ = unix.Close(l.epoll)
}

func (c *conn) close() {
	_ = unix.Close(c.fd) // harmless if c is not open
	c.fd = -1
}

// Run keeps the busy connections working for d and then waits for their last replies,
// so that the server has done exactly the requests that the result counts.
func (l *Epoll) Run(d time.Duration) (child.Result, error) {
	l.latencies = l.latencies[:0]
	start, run := l.now(), l.saturate
	l.settledAt, l.unsettled = start+child.Settling(d), 0
	switch {
	case l.spec.Conns == 0:
		time.Sleep(d)
	case l.spec.Protocol == work.Room:
		run = l.broadcast
	case l.spec.Rate > 0:
		run = l.pace
	}
	if err := run(start, start+d); err != nil {
		return child.Result{}, err
	}
	if err := l.drain(); err != nil {
		return child.Result{}, err
	}
	r := child.Result{Requests: len(l.latencies) * max(l.spec.Depth, 1), Elapsed: l.now() - start}
	if steady, n := l.latencies[l.unsettled:], len(l.latencies)-l.unsettled; n > 0 {
		slices.Sort(steady)
		r.Rate = float64(n*max(l.spec.Depth, 1)) / (r.Elapsed - child.Settling(d)).Seconds()
		r.P99, r.P999 = steady[n*99/100], steady[n*999/1000]
	}
	return r, nil
}

func (l *Epoll) now() time.Duration { return time.Since(l.epoch) }

// saturate follows each reply with the next request.
func (l *Epoll) saturate(_, end time.Duration) error {
	if err := l.beginAll(l.conns[l.spec.Idle:]); err != nil {
		return err
	}
	for l.now() < end {
		if err := l.poll(100, l.begin); err != nil {
			return err
		}
	}
	return nil
}

// pace sends on a schedule, and counts latency from the scheduled time, so that a server which
// stalls is charged for the requests that it held up. It spins, because sleeping is too coarse.
func (l *Epoll) pace(start, end time.Duration) error {
	free := make(chan *conn, l.spec.Conns)
	for id := l.spec.Idle; id < len(l.conns); id++ {
		free <- &l.conns[id]
	}
	release := func(c *conn, _ time.Duration) error { free <- c; return nil }
	interval := time.Duration(float64(time.Second) / l.spec.Rate)
	for due := start; due < end; {
		var err error
		switch now := l.now(); {
		case now > end+patience:
			return errors.New("the server cannot keep up with the schedule")
		case now >= due && len(free) > 0:
			err = l.begin(<-free, due)
			due += interval
		default:
			err = l.poll(0, release)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Epoll) drain() error {
	for end := l.now() + patience; l.inFlight > 0; {
		if l.now() > end {
			return fmt.Errorf("%d connections got no reply in %v", l.inFlight, patience)
		}
		if err := l.poll(100, func(*conn, time.Duration) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// poll serves one batch of events, and calls answered for each connection whose reply is complete.
func (l *Epoll) poll(milliseconds int, answered func(c *conn, now time.Duration) error) error {
	for _, event := range l.wait(milliseconds) {
		c := &l.conns[event.Fd]
		if event.Events&unix.EPOLLOUT != 0 {
			if err := l.send(c); err != nil {
				return err
			}
		}
		if event.Events == unix.EPOLLOUT {
			continue
		}
		if done, err := l.receive(c); err != nil {
			return err
		} else if !done {
			continue
		}
		now := l.now()
		l.latencies = append(l.latencies, now-c.began)
		if now < l.settledAt {
			l.unsettled++
		}
		l.inFlight--
		if l.spec.Redial {
			c.close()
		}
		if err := answered(c, now); err != nil {
			return err
		}
	}
	return nil
}

// wait returns the next events. A room's members nap rather than wait in the kernel, which would
// charge the server for waking this thread after each delivery, as no network does.
func (l *Epoll) wait(milliseconds int) []unix.EpollEvent {
	if l.spec.Protocol != work.Room {
		return rawsock.Wait(l.epoll, l.events, milliseconds)
	}
	ready := rawsock.Wait(l.epoll, l.events, 0)
	if len(ready) == 0 {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 100_000}, nil) // a signal may cut it short
	}
	return ready
}

func (l *Epoll) beginAll(conns []conn) error {
	for i := range conns {
		if err := l.begin(&conns[i], l.now()); err != nil {
			return err
		}
	}
	return nil
}

func (l *Epoll) begin(c *conn, at time.Duration) error {
	if c.fd < 0 {
		if err := l.dial(c); err != nil {
			return fmt.Errorf("dial: %w", err)
		}
	}
	next := l.nextExchange()
	l.expect(c, next.reply, at)
	c.unsent = next.request
	return l.send(c)
}

func (l *Epoll) nextExchange() exchange {
	l.volleys++
	return l.exchanges[(l.volleys-1)%len(l.exchanges)]
}

func (l *Epoll) expect(c *conn, reply []byte, since time.Duration) {
	c.expected, c.began = reply, since
	l.inFlight++
}

func (l *Epoll) send(c *conn) error {
	n, errno := rawsock.Send(c.fd, c.unsent, unix.MSG_DONTWAIT)
	if errno != 0 && errno != unix.EAGAIN {
		return fmt.Errorf("send: %w", errno)
	}
	c.unsent = c.unsent[n:]
	if c.blocked == (len(c.unsent) > 0) {
		return nil
	}
	c.blocked = !c.blocked
	return l.watch(c, unix.EPOLL_CTL_MOD)
}

func (l *Epoll) watch(c *conn, op int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(c.id)}
	if c.blocked {
		event.Events |= unix.EPOLLOUT
	}
	return unix.EpollCtl(l.epoll, op, c.fd, &event)
}

func (l *Epoll) receive(c *conn) (done bool, err error) {
	n, errno := rawsock.Recv(c.fd, l.scratch)
	switch {
	case errno == unix.EAGAIN:
		return false, nil
	case errno != 0:
		return false, fmt.Errorf("recv: %w", errno)
	case n == 0:
		return false, fmt.Errorf("recv: %w", io.ErrUnexpectedEOF)
	case len(c.received)+n > len(c.expected):
		return false, fmt.Errorf("%w: more bytes than were asked for", work.ErrCorrupt)
	case l.spec.Unordered:
		if c.received = append(c.received, l.scratch[:n]...); len(c.received) < len(c.expected) {
			return false, nil
		}
		err = checkUnordered(c.received, c.expected, l.spec.Size)
		c.received, c.expected = c.received[:0], nil
	default:
		err = checkOrdered(l.scratch[:n], c.expected, l.date)
		c.expected = c.expected[n:]
	}
	return len(c.expected) == 0, err
}
