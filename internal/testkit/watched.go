package testkit

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
)

// A WatchedServer reports each connection that it opens and closes. It owns OnPrepare.
type WatchedServer struct {
	*Server
	Opened chan netpoll.Connection
	Causes chan error // CloseCause, as each close callback saw it
}

// Connect returns both ends of a new connection.
func (s *WatchedServer) Connect(t *testing.T) (c netpoll.Connection, peer net.Conn) {
	t.Helper()
	peer = DialNet(t, s.Addr)
	return Await(t, s.Opened), peer
}

// AwaitClose waits for the next close callback.
func (s *WatchedServer) AwaitClose(t *testing.T) {
	t.Helper()
	require.Error(t, Await(t, s.Causes), "a closed connection has a cause")
}

// ServeWatched runs a WatchedServer on a free TCP port.
func ServeWatched(t *testing.T, on netpoll.OnRequest, opts ...netpoll.Option) *WatchedServer {
	t.Helper()
	return ServeWatchedOn(t, Listen(t, "tcp"), on, opts...)
}

// ServeWatchedOn runs a WatchedServer on ln.
func ServeWatchedOn(t *testing.T, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) *WatchedServer {
	t.Helper()
	const most = 16 << 10
	s := &WatchedServer{Opened: make(chan netpoll.Connection, most), Causes: make(chan error, most)}
	s.Server = ServeOn(t, ln, on, append(opts, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		_ = c.AddCloseCallback(func(c netpoll.Connection) error {
			s.Causes <- netpoll.CloseCause(c)
			return nil
		})
		s.Opened <- c
		return context.Background()
	}))...)
	return s
}

// GoShutdown calls Shutdown on another goroutine, and delivers its result.
func GoShutdown(t *testing.T, loop netpoll.EventLoop) <-chan error {
	ctx := Context(t)
	return Go(func() error { return loop.Shutdown(ctx) })
}

// BeginShutdown delivers Shutdown's result. It returns once Serve has.
func BeginShutdown(t *testing.T, s *Server) <-chan error {
	t.Helper()
	done := GoShutdown(t, s)
	require.NoError(t, Await(t, s.Served))
	return done
}
