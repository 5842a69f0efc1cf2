package nethttp

import (
	"io"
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

	// These are guarded by the host's lock.
	members members
	joining int         // the connections that are waiting for ready
	timer   *time.Timer // for the earliest idle deadline

	ready, closed       chan struct{}
	setReady, setClosed func()

	mu       sync.Mutex
	proof    proof
	script   []string // what is left to read, in pieces that no Read joins
	handling bool     // a Read now is the background read
}

func newSentinel(h *host) *sentinel {
	s := &sentinel{
		host:   h,
		ready:  make(chan struct{}),
		closed: make(chan struct{}),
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

func (s *sentinel) Close() error {
	h := s.host
	h.mu.Lock()
	members := s.members
	for _, c := range members {
		c.place = 0
	}
	s.retire()
	h.mu.Unlock()
	for _, c := range members {
		c.closeStream()
	}
	return nil
}

// retire ends the sentinel, and leaves its members open. The caller holds the host's lock.
func (s *sentinel) retire() {
	if s.members = nil; s.host.sentinel == s {
		s.host.sentinel = nil
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.setReady()
	s.setClosed()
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
	if !h.proofFailed.Swap(true) {
		h.logf("nethttp: idle connections will keep their goroutines, as this version of net/http does not show when it is between requests")
	}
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
