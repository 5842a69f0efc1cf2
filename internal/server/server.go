// Package server provides the starting and stopping that the stream server and
// the datagram server share.
package server

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
)

// A Server runs a loop for each of its sockets, and counts the work in progress
// so that a shutdown can wait for it. Init must come first, and after that any
// goroutine may call any method.
type Server struct {
	stop     chan struct{} // closed when shutdown begins
	stopOnce sync.Once
	active   atomic.Int64  // calls of Enter that no Leave has matched
	idle     chan struct{} // gets an element when active falls to zero during shutdown

	mu      sync.Mutex
	sockets map[io.Closer]struct{}
}

// Init prepares s for use.
func (s *Server) Init() {
	s.stop, s.idle, s.sockets = make(chan struct{}), make(chan struct{}, 1), map[io.Closer]struct{}{}
}

// Serve runs loop until it returns or shutdown begins, and then closes socket,
// which must make loop return. The socket may be closed twice.
func (s *Server) Serve(socket io.Closer, loop func() error) error {
	s.mu.Lock()
	s.sockets[socket] = struct{}{}
	s.mu.Unlock()
	defer func() {
		_ = socket.Close()
		s.mu.Lock()
		delete(s.sockets, socket)
		s.mu.Unlock()
	}()
	if s.Stopping() {
		return nil
	}
	// The loop has its own goroutine, so that Serve returns at shutdown even if a callback is stuck in it.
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

// ShuttingDown returns a channel that is closed when shutdown begins.
func (s *Server) ShuttingDown() <-chan struct{} { return s.stop }

// Stopping reports whether shutdown has begun.
func (s *Server) Stopping() bool {
	select {
	case <-s.stop:
		return true
	default:
		return false
	}
}

// BeginShutdown makes every Serve return, and returns once their sockets are closed.
func (s *Server) BeginShutdown() {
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

// Enter counts a piece of work that AwaitIdle is to wait for.
func (s *Server) Enter() { s.active.Add(1) }

// Leave ends the work that an Enter began.
func (s *Server) Leave() {
	if s.active.Add(-1) <= 0 && s.Stopping() {
		s.signalIdle()
	}
}

func (s *Server) signalIdle() {
	select {
	case s.idle <- struct{}{}:
	default:
	}
}

// AwaitIdle waits until every Enter has had its Leave, or else returns ctx's
// error. It must follow BeginShutdown.
func (s *Server) AwaitIdle(ctx context.Context) error {
	for s.active.Load() > 0 {
		select {
		case <-s.idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.signalIdle() // for the next caller that is waiting
	return nil
}
