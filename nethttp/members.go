package nethttp

import (
	"container/heap"
	"time"
)

// members are the connections that a sentinel stands for, as a heap with the earliest
// idle deadline first. A runtime timer for each would be larger than the conn itself.
type members []*conn

func (m members) Len() int           { return len(m) }
func (m members) Less(i, j int) bool { return m[i].idleDeadline < m[j].idleDeadline }

func (m members) Swap(i, j int) {
	m[i], m[j] = m[j], m[i]
	m[i].place, m[j].place = int32(i+1), int32(j+1)
}

func (m *members) Push(c any) {
	*m = append(*m, c.(*conn))
	c.(*conn).place = int32(len(*m))
}

func (m *members) Pop() any {
	last := len(*m) - 1
	c := (*m)[last]
	(*m)[last], *m, c.place = nil, (*m)[:last], 0
	return c
}

// enrol reports whether c may rest. If so, a sentinel stands for it until withdraw,
// and the caller must go on to set its idle deadline.
func (h *host) enrol(c *conn) bool {
	if h.proofFailed.Load() {
		return false
	}
	h.mu.Lock()
	s, isNew := h.sentinel, h.sentinel == nil
	if isNew {
		s = newSentinel(h)
		h.sentinel = s
	}
	s.joining++
	h.mu.Unlock()

	if isNew && !handOver(h.server, s, func() {}) {
		_ = s.Close()
	}
	<-s.ready

	h.mu.Lock()
	defer h.mu.Unlock()
	if s.joining--; h.sentinel != s {
		return false
	}
	c.idleDeadline = never
	heap.Push(&s.members, c)
	return true
}

func (h *host) setIdleDeadline(c *conn, at instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.idleDeadline = at; c.place == 0 {
		return
	}
	if heap.Fix(&h.sentinel.members, int(c.place)-1); c.place == 1 {
		h.sentinel.settle()
	}
}

// withdraw reports false if c was no member, as its deadline has passed or the sentinel has been closed.
func (h *host) withdraw(c *conn) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.place == 0 {
		return false
	}
	s := h.sentinel
	if heap.Remove(&s.members, int(c.place)-1); len(s.members) == 0 {
		s.settle()
	}
	return true
}

// settle sets the timer for the first member, or retires a sentinel that has none.
// A timer that rings early does no harm. The caller holds the host's lock.
func (s *sentinel) settle() {
	switch {
	case len(s.members) == 0 && s.joining == 0:
		s.retire()
	case len(s.members) == 0 || s.members[0].idleDeadline == never:
	case s.timer == nil:
		s.timer = time.AfterFunc(time.Until(s.members[0].idleDeadline.time()), s.closeExpired)
	default:
		s.timer.Reset(time.Until(s.members[0].idleDeadline.time()))
	}
}

func (s *sentinel) closeExpired() {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	for t := now(); len(s.members) > 0 && s.members[0].idleDeadline <= t; {
		go heap.Pop(&s.members).(*conn).closeStream() // under TLS that may wait for the peer
	}
	s.settle()
}
