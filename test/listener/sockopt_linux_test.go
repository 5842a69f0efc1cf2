package listener

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

type tcpOptions struct{ noDelay, keepAlive, idle, interval, probes int }

func getOption(t *testing.T, socket any, level, name int) (value int) {
	t.Helper()
	var err error
	testkit.OnSocket(t, socket, func(fd int) { value, err = unix.GetsockoptInt(fd, level, name) })
	require.NoError(t, err)
	return value
}

func setOption(t *testing.T, socket any, level, name, value int) {
	t.Helper()
	testkit.OnSocket(t, socket, func(fd int) { assert.NoError(t, unix.SetsockoptInt(fd, level, name, value)) })
}

func tcpOptionsOf(t *testing.T, socket any) tcpOptions {
	t.Helper()
	tcp := func(name int) int { return getOption(t, socket, unix.IPPROTO_TCP, name) }
	keepAlive := getOption(t, socket, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
	return tcpOptions{tcp(unix.TCP_NODELAY), keepAlive, tcp(unix.TCP_KEEPIDLE), tcp(unix.TCP_KEEPINTVL), tcp(unix.TCP_KEEPCNT)}
}

// eachAccepted visits connections that were queued before Serve, that came
// together, and that came alone: they are not all accepted in the same way.
func eachAccepted(t *testing.T, ln net.Listener, dial func() net.Conn, visit func(c netpoll.Connection)) {
	t.Helper()
	const group = 3
	accepted, proceed := make(chan netpoll.Connection), make(chan struct{}, 3*group)
	defer close(proceed)
	dialGroup := func() {
		for i := 0; i < group; i++ {
			dial()
		}
	}
	visitNext := func() {
		visit(testkit.Await(t, accepted))
		proceed <- struct{}{}
	}
	dialGroup()
	testkit.ServeOn(t, ln, nil, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		accepted <- c
		<-proceed
		_ = c.Close()
		return nil
	}))
	visitNext()
	dialGroup()
	for i := 1; i < 2*group; i++ {
		visitNext()
	}
	time.Sleep(2 * testkit.Moment) // lets the listener go quiet
	dial()
	visitNext()
}

func expectAcceptedOptions(t *testing.T, ln net.Listener, want tcpOptions) {
	t.Helper()
	eachAccepted(t, ln, func() net.Conn { return testkit.DialNet(t, ln.Addr()) }, func(c netpoll.Connection) {
		assert.Equal(t, want, tcpOptionsOf(t, c))
	})
}

func listenWith(t *testing.T, config net.ListenConfig) net.Listener {
	t.Helper()
	ln, err := config.Listen(context.Background(), "tcp", testkit.Address(t, "tcp"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

// optionsFromPackageNet returns those of a connection that package net accepts under config.
func optionsFromPackageNet(t *testing.T, config net.ListenConfig) tcpOptions {
	t.Helper()
	ln := listenWith(t, config)
	testkit.DialNet(t, ln.Addr())
	return tcpOptionsOf(t, testkit.Accept(t, ln))
}

func expectOptionsOfPackageNet(t *testing.T, config net.ListenConfig) {
	for name, way := range waysToServe {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			expectAcceptedOptions(t, way(t, listenWith(t, config)), optionsFromPackageNet(t, config))
		})
	}
}

func TestListenConfigSetsKeepAlive(t *testing.T) {
	multipath := net.ListenConfig{KeepAlive: time.Minute}
	multipath.SetMultipathTCP(true)
	for name, config := range map[string]net.ListenConfig{
		"default":   {},
		"off":       {KeepAlive: -1},
		"long":      {KeepAlive: 5 * time.Minute},
		"multipath": multipath,
	} {
		t.Run(name, func(t *testing.T) { expectOptionsOfPackageNet(t, config) })
	}
}

func TestConvertedListenerHasDefaultOptionsOnceTheOriginalIsClosed(t *testing.T) {
	testkit.CheckLeaks(t)
	original := testkit.ListenNet(t, "tcp")
	ln := waysToServe["converted"](t, original)
	require.NoError(t, original.Close())
	expectAcceptedOptions(t, ln, optionsFromPackageNet(t, net.ListenConfig{}))
}

func TestOptionsSetOnAListenerReachItsConnections(t *testing.T) {
	if testkit.Portable {
		t.Skip("package net's Accept overwrites them")
	}
	for name, way := range waysToServe {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			config := net.ListenConfig{KeepAlive: time.Minute}
			want := optionsFromPackageNet(t, config)
			want.interval, want.probes = 7, 3
			config.Control = func(_, _ string, raw syscall.RawConn) (err error) {
				return errors.Join(raw.Control(func(fd uintptr) {
					err = errors.Join(
						unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, want.interval),
						unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPCNT, want.probes))
				}), err)
			}
			expectAcceptedOptions(t, way(t, listenWith(t, config)), want)
		})
	}
	t.Run("ours", func(t *testing.T) {
		testkit.CheckLeaks(t)
		ln := testkit.Listen(t, "tcp")
		setOption(t, ln, unix.IPPROTO_TCP, unix.TCP_NODELAY, 0)
		setOption(t, ln, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
		expectAcceptedOptions(t, ln, tcpOptions{0, 0, 15, 15, 9})
	})
}

func TestNewFDConnectionLeavesKeepAliveAlone(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := testkit.ListenNet(t, "tcp")
	for _, keepAlive := range []time.Duration{-1, time.Minute} {
		socket, err := (&net.Dialer{KeepAlive: keepAlive}).Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		want := tcpOptionsOf(t, socket)
		var fd int
		testkit.OnSocket(t, socket, func(original int) { fd, err = unix.Dup(original) })
		require.NoError(t, errors.Join(err, socket.Close()))

		c, err := netpoll.NewFDConnection(fd)
		require.NoError(t, err)
		assert.Equal(t, want, tcpOptionsOf(t, c))
		require.NoError(t, c.Close())
	}
}

// keepAliveOf returns SO_KEEPALIVE, the idle time and the probe interval.
func keepAliveOf(t *testing.T, c net.Conn) [3]int {
	t.Helper()
	return [3]int{
		getOption(t, c, unix.SOL_SOCKET, unix.SO_KEEPALIVE),
		getOption(t, c, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE),
		getOption(t, c, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL),
	}
}

func TestSocketOptions(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
		if c.LocalAddr().Network() != "tcp" {
			assert.NoError(t, c.SetIdleTimeout(time.Minute), "a no-op")
			return
		}
		assert.Equal(t, 1, getOption(t, c, unix.IPPROTO_TCP, unix.TCP_NODELAY))
		assert.Equal(t, [3]int{1, 15, 15}, keepAliveOf(t, c), "package net's default")

		require.NoError(t, c.SetIdleTimeout(7*time.Second))
		require.NoError(t, c.SetIdleTimeout(time.Second-1))
		assert.Equal(t, [3]int{1, 7, 7}, keepAliveOf(t, c))
		require.NoError(t, c.(interface{ SetKeepAlive(int) error }).SetKeepAlive(8))
		assert.Equal(t, [3]int{1, 8, 8}, keepAliveOf(t, c))
		require.NoError(t, netpoll.SetKeepAlive(c.(netpoll.Conn).Fd(), 9))
		assert.Equal(t, [3]int{1, 9, 9}, keepAliveOf(t, c))
	})
}

func TestWithIdleTimeoutSetsKeepAlive(t *testing.T) {
	testkit.CheckLeaks(t)
	c, _ := testkit.ServedPair(t, testkit.ListenNet(t, "tcp"), nil, netpoll.WithIdleTimeout(time.Minute))
	assert.Equal(t, [3]int{1, 60, 60}, keepAliveOf(t, c))
}

func TestPipelinedRepliesLeaveNagleAndCorkAlone(t *testing.T) {
	for name, tc := range map[string]struct{ option, value int }{
		"Nagle": {unix.TCP_NODELAY, 0},
		"cork":  {unix.TCP_CORK, 1},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := testkit.ServedPair(t, testkit.Listen(t, "tcp"), func(_ context.Context, c netpoll.Connection) error {
				if c.Reader().Len() < 2 { // so the last Flush expects another, and has to be pushed
					return nil
				}
				return errors.Join(c.Reader().Skip(1), testkit.FlushBytes(c, []byte("r")))
			})
			setOption(t, c, unix.IPPROTO_TCP, tc.option, tc.value)
			testkit.Send(t, peer, "abc")
			testkit.Expect(t, peer, "rr")
			assert.Equal(t, tc.value, getOption(t, c, unix.IPPROTO_TCP, tc.option))
		})
	}
}
