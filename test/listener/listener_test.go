package listener

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestClosingPackageNetsListenerEndsServe(t *testing.T) {
	for name, tc := range map[string]struct{ clients, limit int }{
		"unused":       {0, 0},
		"in use":       {3, 0},
		"at the limit": {1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.EachNetwork(t, func(t *testing.T, network string) {
				s := testkit.ServeOn(t, testkit.ListenNet(t, network), testkit.Echo, netpoll.WithMaxConnections(tc.limit))
				testkit.Quiet(t, s.Served, "end of Serve")
				clients := make([]net.Conn, tc.clients)
				for i := range clients {
					clients[i] = testkit.DialNet(t, s.Addr)
					testkit.RoundTrip(t, clients[i], "before")
				}

				require.NoError(t, s.Listener.Close())
				again, err := net.Listen(network, s.Addr.String())
				require.NoError(t, err, "the address is free as soon as Close returns")
				require.NoError(t, again.Close())
				require.NoError(t, testkit.Await(t, s.Served))
				for _, c := range clients {
					testkit.RoundTrip(t, c, "after")
				}
			})
		})
	}
}

func TestServeOnAClosedListenerReturnsNil(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		for _, ln := range []net.Listener{testkit.Listen(t, network), testkit.ListenNet(t, network)} {
			require.NoError(t, ln.Close())
			assert.NoError(t, testkit.Await(t, testkit.ServeOn(t, ln, testkit.Echo).Served), "%T", ln)
		}
	})
}

func TestServeIgnoresAListenersDeadline(t *testing.T) {
	testkit.CheckLeaks(t)
	logs := testkit.CaptureLogs(t)
	ln := testkit.ListenNet(t, "tcp")
	require.NoError(t, ln.(*net.TCPListener).SetDeadline(time.Unix(1, 0)))
	testkit.RoundTrip(t, testkit.DialNet(t, testkit.ServeOn(t, ln, testkit.Echo).Addr), "x")
	assert.Empty(t, logs.String())
}

func TestServeReportsWinsocksErrorsForABrokenListener(t *testing.T) {
	testkit.CheckLeaks(t)
	const wsaInvalid, wsaNotSocket = syscall.Errno(10022), syscall.Errno(10038)
	for _, errno := range []syscall.Errno{wsaInvalid, wsaNotSocket} {
		failure := &net.OpError{Op: "accept", Err: os.NewSyscallError("acceptex", errno)}
		ln := testkit.AcceptWith(testkit.ListenNet(t, "tcp"), func() (net.Conn, error) { return nil, failure })
		assert.ErrorIs(t, testkit.Await(t, testkit.ServeOn(t, ln, testkit.Echo).Served), errno)
	}
}

// A proxiedConn learns its peer's name from the first byte, as under the PROXY protocol.
type proxiedConn struct {
	net.Conn
	header func() string
}

func (c proxiedConn) RemoteAddr() net.Addr { return &net.UnixAddr{Name: c.header()} }

func (c proxiedConn) Read(p []byte) (int, error) {
	c.header()
	return c.Conn.Read(p)
}

func proxiedListener(t *testing.T) net.Listener {
	return testkit.WrappingListener(t, func(c net.Conn) net.Conn {
		return proxiedConn{c, sync.OnceValue(func() string {
			name, _ := io.ReadAll(io.LimitReader(c, 1))
			return string(name)
		})}
	})
}

func TestSilentClientBehindAProxyHoldsUpNobody(t *testing.T) {
	testkit.CheckLeaks(t)
	asking, names := make(chan struct{}, 2), make(chan string, 2)
	s := testkit.ServeOn(t, proxiedListener(t), testkit.Echo, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		asking <- struct{}{}
		names <- c.RemoteAddr().String()
		return nil
	}))
	silent := testkit.DialNet(t, s.Addr)
	testkit.Await(t, asking)

	c := testkit.DialNet(t, s.Addr)
	testkit.Send(t, c, "A")
	assert.Equal(t, "A", testkit.Await(t, names))
	testkit.RoundTrip(t, c, "x")

	require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, s)))
	testkit.ExpectClosed(t, silent)
}

func TestSilentClientBehindAProxyHoldsUpNoErrorReport(t *testing.T) {
	t.Run("timeout", func(t *testing.T) {
		testkit.CheckLeaks(t)
		c, _ := testkit.ServedPair(t, proxiedListener(t), nil, netpoll.WithReadTimeout(testkit.Briefly))
		defer c.Close()
		assert.Contains(t, testkit.Await(t, testkit.Go(c.Reader().Skip(1).Error)), "timeout")
	})
	t.Run("panic", func(t *testing.T) {
		testkit.CheckLeaks(t)
		logs := testkit.CaptureLogs(t)
		s := testkit.ServeOn(t, proxiedListener(t), nil, netpoll.WithOnPrepare(func(netpoll.Connection) context.Context { panic("tripped") }))
		testkit.ExpectClosed(t, testkit.DialNet(t, s.Addr))
		logs.Await(t, "tripped")
	})
}

func TestAcceptBlocksUntilAClientOrClose(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		ln := testkit.Listen(t, network)
		accept := func() error {
			c, err := ln.Accept()
			if err != nil {
				assert.True(t, c == nil, "the result is a nil interface")
				return err
			}
			return c.(netpoll.Connection).Close()
		}
		accepted := testkit.Go(accept)
		testkit.Quiet(t, accepted, "return of Accept")
		testkit.DialNet(t, ln.Addr())
		require.NoError(t, testkit.Await(t, accepted))

		first, second := testkit.Go(accept), testkit.Go(accept)
		testkit.Quiet(t, first, "return of Accept")
		require.NoError(t, ln.Close())
		for _, err := range []error{testkit.Await(t, first), testkit.Await(t, second), accept()} {
			assert.ErrorIs(t, err, net.ErrClosed)
		}
		if network == "unix" {
			assert.NoFileExists(t, ln.Addr().String())
		}
	})
}

func TestConvertListener(t *testing.T) {
	testkit.CheckLeaks(t)
	original := testkit.ListenNet(t, "tcp")
	ln, err := netpoll.ConvertListener(original)
	require.NoError(t, err)
	assert.Equal(t, original.Addr(), ln.Addr())
	again, err := netpoll.ConvertListener(ln)
	require.NoError(t, err)
	assert.Same(t, ln, again)

	assert.NoError(t, ln.Close())
	assert.NoError(t, ln.Close())
	assert.ErrorIs(t, original.Close(), net.ErrClosed)

	foreign, _ := testkit.MemoryListener(t)
	ln, err = netpoll.ConvertListener(foreign)
	assert.Error(t, err)
	assert.True(t, ln == nil)
}

func TestListenErrors(t *testing.T) {
	testkit.CheckLeaks(t)
	taken := testkit.ListenNet(t, "tcp").Addr().String()
	for _, tc := range [][2]string{{"tcp", taken}, {"tcp", "127.0.0.1"}, {"tcp", "127.0.0.1:65536"}, {"bogus", "127.0.0.1:0"}} {
		_, want := net.Listen(tc[0], tc[1])
		require.Error(t, want)
		ln, err := netpoll.Listen(tc[0], tc[1])
		assert.Equal(t, want, err)
		assert.True(t, ln == nil)
		created, err := netpoll.CreateListener(tc[0], tc[1])
		assert.Equal(t, want, err)
		assert.True(t, created == nil)
	}
	for _, network := range []string{"udp", "udp4", "udp6"} {
		_, err := netpoll.CreateListener(network, "127.0.0.1:0")
		assert.ErrorIs(t, err, netpoll.ErrUnsupported)
	}
}
