package interop

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// testConn runs nettest's suite twice, since it mostly examines the first connection of a pair.
func testConn(t *testing.T, dial dialFunc, accept func() (net.Conn, error)) {
	pipe := func() (dialled, accepted net.Conn, stop func(), err error) {
		if dialled, err = dial(t.Context(), "", ""); err != nil {
			return nil, nil, nil, err
		}
		if accepted, err = accept(); err != nil {
			return nil, nil, nil, errors.Join(err, dialled.Close())
		}
		return dialled, accepted, func() { _, _ = dialled.Close(), accepted.Close() }, nil
	}
	t.Run("dialled", func(t *testing.T) { nettest.TestConn(t, pipe) })
	t.Run("accepted", func(t *testing.T) {
		nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
			dialled, accepted, stop, err := pipe()
			return accepted, dialled, stop, err
		})
	})
}

func TestConnFromListenerAndDialer(t *testing.T) {
	eachLink(t, func(t *testing.T, l link) { testConn(t, l.dial, l.Accept) })
}

func TestConnFromEventLoop(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		// A connection with callbacks is torn down after the peer's FIN once they
		// have returned, so OnConnect stays for as long as nettest uses it.
		accepted := make(chan net.Conn)
		server := testkit.ServeOn(t, testkit.Listen(t, network), nil,
			netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
				inUse, done := context.WithCancel(ctx)
				accepted <- notifyOnClose{c, done}
				<-inUse.Done()
				return ctx
			}))
		l := link{server.Listener, new(net.Dialer).DialContext}
		testConn(t, l.dial, func() (net.Conn, error) { return <-accepted, nil })
		require.NoError(t, server.Shutdown(testkit.Context(t)))
	})
}

type notifyOnClose struct {
	net.Conn
	notify func()
}

func (c notifyOnClose) Close() error {
	defer c.notify()
	return c.Conn.Close()
}
