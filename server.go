package netpoll

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// A server is the starting and stopping that [EventLoop] and [DatagramLoop] share.
type server struct {
	stop     chan struct{} // closed when Shutdown begins
	stopOnce sync.Once
	busy     atomic.Int64 // connections or datagrams in hand

	mu      sync.Mutex
	sockets map[io.Closer]struct{}
	idle    chan struct{} // made by a waiting Shutdown, and closed when busy falls to zero
}

func (s *server) init() {
	s.stop, s.sockets = make(chan struct{}), map[io.Closer]struct{}{}
}

// serve runs a socket's loop until that ends or Shutdown begins, and closes the socket.
func (s *server) serve(socket io.Closer, loop func() error) error {
	s.mu.Lock()
	s.sockets[socket] = struct{}{}
	s.mu.Unlock()
	defer func() {
		_ = socket.Close()
		s.mu.Lock()
		delete(s.sockets, socket)
		s.mu.Unlock()
	}()
	if s.stopping() {
		return nil
	}
	// The loop has its own goroutine, so that a callback stuck in it cannot hold Serve.
	result := make(chan error, 1)
	go keepRunning(loop, result)
	select {
	case err := <-result:
		return err
	case <-s.stop:
		return nil
	}
}

// keepRunning starts loop again if a callback ends its goroutine with runtime.Goexit.
func keepRunning(loop func() error, result chan<- error) {
	returned := false
	defer func() {
		if !returned {
			go keepRunning(loop, result)
		}
	}()
	result <- loop()
	returned = true
}

func (s *server) stopping() bool { return isClosed(s.stop) }

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// waitFor waits until signal is closed, or for limit.
func waitFor(signal <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-signal:
	case <-timer.C:
	}
}

// beginShutdown returns once every socket is closed.
func (s *server) beginShutdown() {
	s.stopOnce.Do(func() {
		s.mu.Lock()
		close(s.stop)
		sockets := s.sockets
		s.sockets = map[io.Closer]struct{}{}
		s.mu.Unlock()
		for socket := range sockets {
			_ = socket.Close()
		}
	})
}

func (s *server) enter() { s.busy.Add(1) }

func (s *server) leave() {
	if s.busy.Add(-1) > 0 || !s.stopping() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle != nil {
		close(s.idle)
		s.idle = nil
	}
}

// awaitIdle waits, after beginShutdown, until nothing is in hand or ctx ends.
func (s *server) awaitIdle(ctx context.Context) error {
	for {
		s.mu.Lock()
		if s.idle == nil {
			s.idle = make(chan struct{})
		}
		idle := s.idle
		s.mu.Unlock()
		if s.busy.Load() == 0 {
			return nil
		}
		select {
		case <-idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
