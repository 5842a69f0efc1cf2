package server_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/server"
	"github.com/netpoll/netpoll/internal/testkit"
)

func newServer() *server.Server {
	s := new(server.Server)
	s.Init()
	return s
}

type socket struct {
	once   sync.Once
	closed chan struct{}
}

func newSocket() *socket { return &socket{closed: make(chan struct{})} }

func (s *socket) Close() error {
	s.once.Do(func() { close(s.closed) })
	return nil
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// serveUntil starts Serve with a loop that ends when end is closed, and waits for the loop to begin.
func serveUntil(t *testing.T, s *server.Server, sock *socket, end <-chan struct{}) <-chan error {
	began := make(chan struct{})
	result := testkit.Go(func() error {
		return s.Serve(sock, func() error {
			close(began)
			<-end
			return nil
		})
	})
	testkit.Await(t, began)
	return result
}

func TestServeReturnsTheLoopsErrorAndClosesTheSocket(t *testing.T) {
	s, sock, failure := newServer(), newSocket(), errors.New("broken")
	require.Equal(t, failure, s.Serve(sock, func() error { return failure }))
	require.True(t, isClosed(sock.closed))
	require.False(t, s.Stopping())
}

func TestShutdownClosesEverySocketBeforeItReturns(t *testing.T) {
	s, a, b := newServer(), newSocket(), newSocket()
	servedA, servedB := serveUntil(t, s, a, a.closed), serveUntil(t, s, b, b.closed)
	require.False(t, isClosed(s.ShuttingDown()))
	s.BeginShutdown()
	require.True(t, isClosed(a.closed) && isClosed(b.closed))
	require.True(t, s.Stopping() && isClosed(s.ShuttingDown()))
	require.NoError(t, testkit.Await(t, servedA))
	require.NoError(t, testkit.Await(t, servedB))
	require.NotPanics(t, s.BeginShutdown)
}

func TestStuckLoopDoesNotKeepServeFromReturning(t *testing.T) {
	s, unstuck := newServer(), make(chan struct{})
	defer close(unstuck)
	served := serveUntil(t, s, newSocket(), unstuck)
	s.BeginShutdown()
	require.NoError(t, testkit.Await(t, served))
}

func TestServeAfterShutdownOnlyClosesTheSocket(t *testing.T) {
	s, sock, ran := newServer(), newSocket(), make(chan struct{})
	s.BeginShutdown()
	require.NoError(t, s.Serve(sock, func() error { close(ran); return nil }))
	require.True(t, isClosed(sock.closed))
	testkit.Quiet(t, ran, "run of the loop")
}

func TestLoopStartsAgainAfterGoexit(t *testing.T) {
	runs := 0
	served := testkit.Go(func() error {
		return newServer().Serve(newSocket(), func() error {
			if runs++; runs < 3 {
				runtime.Goexit()
			}
			return nil
		})
	})
	require.NoError(t, testkit.Await(t, served))
	require.Equal(t, 3, runs)
}

func TestAwaitIdleWaitsForTheLastLeave(t *testing.T) {
	s := newServer()
	s.Enter()
	s.Enter()
	s.BeginShutdown()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	require.Equal(t, context.Canceled, s.AwaitIdle(ended))

	await := func() error { return s.AwaitIdle(context.Background()) }
	first, second := testkit.Go(await), testkit.Go(await)
	s.Leave()
	testkit.Quiet(t, first, "end of the wait")
	s.Leave()
	require.NoError(t, testkit.Await(t, first))
	require.NoError(t, testkit.Await(t, second))
	require.NoError(t, s.AwaitIdle(ended), "an idle server has nothing to time out on")
}

func TestLastLeaveMayRaceWithShutdown(t *testing.T) {
	for i := 0; i < 2000; i++ {
		s := newServer()
		s.Enter()
		idle := testkit.Go(func() error {
			s.BeginShutdown()
			return s.AwaitIdle(context.Background())
		})
		go s.Leave()
		require.NoError(t, testkit.Await(t, idle))
	}
}
