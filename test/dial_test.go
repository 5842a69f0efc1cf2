package test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// dialFuncs are all the ways to dial by name.
var dialFuncs = map[string]func(network, address string, timeout time.Duration) (net.Conn, error){
	"DialTimeout": netpoll.NewDialer().DialTimeout,
	"Dialer.DialConnection": func(network, address string, timeout time.Duration) (net.Conn, error) {
		return netpoll.NewDialer().DialConnection(network, address, timeout)
	},
	"DialConnection": func(network, address string, timeout time.Duration) (net.Conn, error) {
		return netpoll.DialConnection(network, address, timeout)
	},
	"DialContext": func(network, address string, timeout time.Duration) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return netpoll.DialContext(ctx, network, address)
	},
	"Dial": func(network, address string, timeout time.Duration) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return netpoll.Dial(ctx, network, address)
	},
}

func portOf(addr net.Addr) string { return strconv.Itoa(addr.(*net.TCPAddr).Port) }

func TestEveryDialGivesTheNetworksType(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		want := map[string]net.Conn{"tcp": (*netpoll.TCPConnection)(nil), "unix": (*netpoll.UnixConnection)(nil)}[network]
		server := testkit.ServeOn(t, testkit.Listen(t, network), testkit.Echo)
		for name, dial := range dialFuncs {
			c, err := dial(network, server.Addr.String(), testkit.Hang)
			require.NoError(t, err, name)
			assert.IsType(t, want, c, name)
			testkit.RoundTrip(t, c, "the dial's context has ended")
			require.NoError(t, c.Close())
		}
		for _, none := range []time.Duration{0, -1} {
			c, err := netpoll.DialConnection(network, server.Addr.String(), none)
			require.NoError(t, err)
			require.NoError(t, c.Close())
		}
	})
}

func TestDialTakesTheAddressFormsOfPackageNet(t *testing.T) {
	for _, tc := range []struct{ listen, network, host string }{
		{"tcp4", "tcp", "127.0.0.1"},
		{"tcp4", "tcp4", "127.0.0.1"},
		{"tcp4", "tcp", "localhost"},
		{"tcp4", "tcp4", ""},
		{"tcp4", "tcp", ""},
		{"tcp4", "tcp", "0.0.0.0"},
		{"tcp4", "tcp", "::ffff:127.0.0.1"},
		{"tcp6", "tcp", "::1"},
		{"tcp6", "tcp6", "::1"},
		{"tcp6", "tcp6", "::"},
		{"tcp6", "tcp6", "::1%1"},
	} {
		t.Run(tc.network+" "+tc.host, func(t *testing.T) {
			testkit.CheckLeaks(t)
			server := testkit.ServeOn(t, testkit.Listen(t, tc.listen), testkit.Echo)
			address := net.JoinHostPort(tc.host, portOf(server.Addr))
			reference, err := net.Dial(tc.network, address)
			if err != nil {
				t.Skipf("nor does package net take it on this system: %v", err)
			}
			require.NoError(t, reference.Close())

			c, err := netpoll.DialConnection(tc.network, address, testkit.Hang)
			require.NoError(t, err)
			defer c.Close()
			testkit.RoundTrip(t, c, "x")
			assert.Equal(t, reference.RemoteAddr().String(), c.RemoteAddr().String())
		})
	}
}

func TestDialOtherUnixSockets(t *testing.T) {
	t.Run("unixpacket", func(t *testing.T) {
		testkit.CheckLeaks(t)
		c := testkit.Dial(t, testkit.ServeOn(t, testkit.Listen(t, "unixpacket"), testkit.Echo).Addr)
		assert.IsType(t, (*netpoll.UnixConnection)(nil), c)
		assert.Equal(t, "unixpacket", c.RemoteAddr().Network())
		testkit.RoundTrip(t, c, "x")
		testkit.RoundTrip(t, c, testkit.Overflow()[:2000])
		if runtime.GOOS == "linux" { // others refuse so long a packet
			testkit.RoundTrip(t, c, testkit.Overflow()[:150_000])
		}
	})
	t.Run("unixgram", func(t *testing.T) {
		testkit.CheckLeaks(t)
		peer, err := net.ListenPacket("unixgram", testkit.Address(t, "unix"))
		if err != nil {
			t.Skipf("this system has no unixgram: %v", err)
		}
		defer peer.Close()
		local, err := netpoll.ResolveUnixAddr("unixgram", testkit.Address(t, "unix"))
		require.NoError(t, err)
		c, err := netpoll.DialUnix("unixgram", local, &netpoll.UnixAddr{UnixAddr: *peer.LocalAddr().(*net.UnixAddr)})
		require.NoError(t, err)
		defer c.Close()

		testkit.Send(t, c, "out")
		testkit.Expect(t, peer.(io.Reader), "out")
		for _, datagram := range []string{"i", "", "n"} { // an empty one is not the end
			_, err = peer.WriteTo([]byte(datagram), &local.UnixAddr)
			require.NoError(t, err)
		}
		testkit.Expect(t, c, "in")
	})
	t.Run("abstract", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			t.Skip("abstract names are Linux's")
		}
		testkit.CheckLeaks(t)
		ln, err := netpoll.Listen("unix", "@"+testkit.Address(t, "unix"))
		require.NoError(t, err)
		c := testkit.Dial(t, testkit.ServeOn(t, ln, testkit.Echo).Addr)
		testkit.RoundTrip(t, c, "x")
		assert.Equal(t, ln.Addr().String(), c.RemoteAddr().String())
	})
}

func TestDialErrorsAreThoseOfPackageNet(t *testing.T) {
	testkit.CheckLeaks(t)
	listening := testkit.ListenNet(t, "tcp").Addr()
	// A connected socket's port has no listener, and nobody else can take it meanwhile.
	refusing := testkit.DialNet(t, listening).LocalAddr().String()
	is := func(target error) func(error) bool { return func(err error) bool { return errors.Is(err, target) } }
	badAddress := func(err error) bool { return errors.As(err, new(*net.AddrError)) }
	badNetwork := func(err error) bool { return errors.As(err, new(net.UnknownNetworkError)) }

	cases := map[string]struct {
		network, address string
		timeout          time.Duration
		matches          func(error) bool
	}{
		"refused":      {"tcp", refusing, testkit.Hang, is(socketErrno(syscall.ECONNREFUSED, 10061))},
		"timed out":    {"tcp", listening.String(), 1, os.IsTimeout},
		"no port":      {"tcp", "127.0.0.1", testkit.Hang, badAddress},
		"bad port":     {"tcp", "127.0.0.1:65536", testkit.Hang, badAddress},
		"wrong family": {"tcp6", listening.String(), testkit.Hang, badAddress},
		"unknown":      {"bogus", listening.String(), testkit.Hang, badNetwork},
		"udp":          {"udp", listening.String(), testkit.Hang, badNetwork},
	}
	if runtime.GOOS == "windows" {
		delete(cases, "timed out") // its clock may not tick before the connect completes
	}
	for problem, tc := range cases {
		for name, dial := range dialFuncs {
			name, dial, tc := name, dial, tc
			t.Run(problem+" "+name, func(t *testing.T) {
				t.Parallel() // Windows takes seconds to give up on a refusal
				c, err := dial(tc.network, tc.address, tc.timeout)
				assert.True(t, c == nil, "the result is a nil interface")
				assert.True(t, tc.matches(err), "got %v", err)
				var op *net.OpError
				require.ErrorAs(t, err, &op)
				assert.Equal(t, "dial", op.Op)
			})
		}
	}
}

func TestDialSucceedsIfThePeerClosesAtOnce(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := testkit.ListenNet(t, "tcp")
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			_, _ = c.Write([]byte("bye"))
			_ = c.Close()
		}
	}()
	for i := 0; i < 100; i++ {
		c := testkit.Dial(t, ln.Addr())
		testkit.Expect(t, c, "bye")
		require.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(c)))
	}
}

func TestDialTCP(t *testing.T) {
	testkit.CheckLeaks(t)
	remote, err := netpoll.ResolveTCPAddr("tcp", testkit.Serve(t, testkit.Echo).Addr.String())
	require.NoError(t, err)
	var noContext context.Context
	for _, local := range []*netpoll.TCPAddr{nil, {TCPAddr: net.TCPAddr{IP: remote.IP}}} {
		c, err := netpoll.DialTCP(noContext, "tcp", local, remote)
		require.NoError(t, err)
		testkit.RoundTrip(t, c, "x")
		require.NoError(t, c.Close())
	}

	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	_, err = netpoll.DialTCP(cancelled, "tcp", nil, remote)
	assert.ErrorIs(t, err, context.Canceled)
	_, err = netpoll.DialTCP(noContext, "tcp", remote, remote)
	assert.Error(t, err, "the local address is taken")
	_, err = netpoll.DialTCP(noContext, "tcp", nil, nil)
	assert.Error(t, err)
	_, err = netpoll.DialTCP(noContext, "unix", nil, remote)
	assert.Error(t, err)
	_, err = netpoll.ResolveTCPAddr("tcp", "127.0.0.1")
	assert.ErrorAs(t, err, new(*net.AddrError))
}

func TestDialUnix(t *testing.T) {
	testkit.CheckLeaks(t)
	remote, err := netpoll.ResolveUnixAddr("unix", testkit.ServeOn(t, testkit.Listen(t, "unix"), testkit.Echo).Addr.String())
	require.NoError(t, err)
	c, err := netpoll.DialUnix("unix", nil, remote)
	require.NoError(t, err)
	defer c.Close()
	testkit.RoundTrip(t, c, "x")

	_, err = netpoll.DialUnix("unix", nil, nil)
	assert.Error(t, err)
	_, err = netpoll.DialUnix("tcp", nil, remote)
	assert.Error(t, err)
	_, err = netpoll.DialConnection("unix", testkit.Address(t, "unix"), 0)
	assert.ErrorAs(t, err, new(*net.OpError))
	_, err = netpoll.ResolveUnixAddr("tcp", remote.Name)
	assert.ErrorAs(t, err, new(net.UnknownNetworkError))
}
