package nethttp

import (
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

// A sentinel is a connection in memory that stands for a server's resting ones,
// and lasts as long as there are any. The server counts it as idle, so it is closed
// by whatever closes idle connections: Shutdown, Close and SetKeepAlivesEnabled.
// Then it closes the rest. On its way to being idle it puts the proof to the test.
type sentinel struct {
	host *host

	// members is guarded by the host's lock. A false one is waiting for ready, and
	// is still net/http's to close.
	members map[*conn]bool

	ready, closed       chan struct{}
	setReady, setClosed func()

	mu       sync.Mutex
	proof    proof
	script   []string // what is left to read, in pieces that no Read joins
	handling bool     // a Read now is the background read
}

func newSentinel(h *host) *sentinel {
	s := &sentinel{
		host:    h,
		members: map[*conn]bool{},
		ready:   make(chan struct{}),
		closed:  make(chan struct{}),
		script: []string{
			getPrimer + http.MethodGet + primerLine, // the parser takes the line, and leaves the buffer empty
			primerHeader + getPrimer[:1],            // the parser does not begin, and the buffer keeps the byte
			getPrimer[1:],
		},
	}
	s.setReady = sync.OnceFunc(func() { close(s.ready) })
	s.setClosed = sync.OnceFunc(func() { close(s.closed) })
	return s
}

// enrol reports whether c may rest. If so, a sentinel stands for it until withdraw.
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
	s.members[c] = false
	h.mu.Unlock()

	if isNew && !handOver(h.server, s, func() {}) {
		_ = s.Close()
	}
	<-s.ready

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sentinel != s {
		return false
	}
	s.members[c] = true
	return true
}

func (h *host) withdraw(c *conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.sentinel; s != nil {
		if delete(s.members, c); len(s.members) == 0 {
			h.sentinel = nil
			s.setClosed()
		}
	}
}

func (s *sentinel) Close() error {
	h := s.host
	h.mu.Lock()
	members := s.members
	if s.members = nil; h.sentinel == s {
		h.sentinel = nil
	}
	h.mu.Unlock()
	s.setReady()
	s.setClosed()
	for c, enrolled := range members {
		if enrolled {
			_ = c.stream().Close() // net/http ignores this error too
		}
	}
	return nil
}

func (s *sentinel) Read(p []byte) (int, error) {
	n, scriptOver, proofHolds := s.play(p)
	switch {
	case !proofHolds:
		s.host.giveUpResting()
		return 0, io.EOF
	case scriptOver:
		s.setReady()
		<-s.closed
		return 0, io.EOF
	}
	return n, nil
}

// play reads from the script. The proof must find net/http holding nothing at its end, and only there.
func (s *sentinel) play(p []byte) (n int, scriptOver, proofHolds bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	holdsNothing := s.proof.noteRead(p)
	switch {
	case s.handling:
		return 0, false, !holdsNothing
	case len(s.script) == 0:
		return 0, true, holdsNothing
	}
	n = copy(p, s.script[0])
	if s.script[0] = s.script[0][n:]; s.script[0] == "" {
		s.script = s.script[1:]
	}
	return n, false, !holdsNothing
}

func (h *host) giveUpResting() {
	if h.proofFailed.Swap(true) {
		return
	}
	logger := h.server.ErrorLog
	if logger == nil {
		logger = log.Default()
	}
	logger.Print("nethttp: idle connections will keep their goroutines, as this version of net/http does not show when it is between requests")
}

func (s *sentinel) noteState(state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handling = state == http.StateActive; state == http.StateIdle {
		s.proof.noteIdle()
	}
}

func (s *sentinel) SetReadDeadline(time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.proof.noteReadDeadline()
	return nil
}

func (s *sentinel) SetDeadline(t time.Time) error  { return s.SetReadDeadline(t) }
func (*sentinel) SetWriteDeadline(time.Time) error { return nil }
func (*sentinel) Write(p []byte) (int, error)      { return len(p), nil }
func (*sentinel) LocalAddr() net.Addr              { return internalAddr{} }
func (*sentinel) RemoteAddr() net.Addr             { return internalAddr{} }
