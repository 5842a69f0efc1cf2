//go:build unix

package listener

import (
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// waysToServe turn package net's listener into what Serve is given.
var waysToServe = map[string]func(*testing.T, net.Listener) net.Listener{
	"as it is": func(_ *testing.T, ln net.Listener) net.Listener { return ln },
	"converted": func(t *testing.T, ln net.Listener) net.Listener {
		converted, err := netpoll.ConvertListener(ln)
		require.NoError(t, err)
		t.Cleanup(func() { _ = converted.Close() })
		return converted
	},
}

// makeBlocking does to ln what passing its File to a child process does.
func makeBlocking(t *testing.T, ln net.Listener) *os.File {
	t.Helper()
	file, err := ln.(interface{ File() (*os.File, error) }).File()
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	require.NoError(t, unix.SetNonblock(int(file.Fd()), false))
	return file
}

func TestListenerInBlockingModeIsServed(t *testing.T) {
	for name, way := range waysToServe {
		t.Run(name, func(t *testing.T) {
			testkit.EachNetwork(t, func(t *testing.T, network string) {
				ln := testkit.ListenNet(t, network)
				makeBlocking(t, ln)
				s := testkit.ServeOn(t, way(t, ln), testkit.Echo)
				testkit.Quiet(t, s.Served, "end of Serve")
				for i := 0; i < 3; i++ {
					file := makeBlocking(t, ln)
					testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "an accept may be waiting already")
					testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "this one begins later")
					testkit.Eventually(t, func() bool { return !isBlocking(t, file) }, "non-blocking mode, in which Close can end an accept")
				}
			})
		})
	}
}

func isBlocking(t *testing.T, socket syscall.Conn) bool {
	t.Helper()
	raw, err := socket.SyscallConn() // as an os.File's Fd would change the mode
	require.NoError(t, err)
	var flags int
	require.NoError(t, raw.Control(func(fd uintptr) { flags, err = unix.FcntlInt(fd, unix.F_GETFL, 0) }))
	require.NoError(t, err)
	return flags&unix.O_NONBLOCK == 0
}

// An accept that has blocked in the kernel holds up package net's Close until a client comes.
func TestShutdownOutlastsABlockedAccept(t *testing.T) {
	t.Parallel()
	testkit.Isolate(t, func() {
		ln := testkit.ListenNet(t, "tcp")
		s := testkit.ServeOn(t, waysToServe["converted"](t, ln), testkit.Echo)
		testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "x")

		raw, err := ln.(syscall.Conn).SyscallConn()
		require.NoError(t, err)
		blocked := make(chan struct{})
		released, release := testkit.Gate(t)
		defer release()
		testkit.Go(func() error { // holds the descriptor as such an accept does
			return raw.Control(func(uintptr) { close(blocked); <-released })
		})
		testkit.Await(t, blocked)
		require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, s)))
	})
}

func TestClientThatTakesTheLastDescriptorIsServed(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		ln := testkit.ListenNet(t, "tcp")
		c := testkit.DialNet(t, ln.Addr())
		converted := waysToServe["converted"](t, ln)

		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		defer unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) //nolint:errcheck // the process is about to end
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: limit.Max}))
		var fillers []*os.File
		for file, err := os.Open(os.DevNull); err == nil; file, err = os.Open(os.DevNull) {
			fillers = append(fillers, file)
			defer file.Close()
		}
		require.NoError(t, fillers[0].Close())

		testkit.CaptureLogs(t)
		testkit.ServeOn(t, converted, testkit.Echo)
		testkit.RoundTrip(t, c, "x")
	})
}

func TestListenReusePortSharesAPort(t *testing.T) {
	testkit.CheckLeaks(t)
	address := testkit.Address(t, "tcp")
	var addr net.Addr
	for name := byte(0); name < 2; name++ {
		ln, err := netpoll.ListenReusePort("tcp", address)
		require.NoError(t, err)
		addr = testkit.ServeOn(t, ln, answerWith(name)).Addr
		address = addr.String()
	}
	_, err := netpoll.Listen("tcp", address)
	require.ErrorIs(t, err, unix.EADDRINUSE)

	answered := map[byte]bool{}
	testkit.Eventually(t, func() bool {
		name, err := ask(addr)
		require.NoError(t, err)
		answered[name] = true
		return len(answered) == 2 || runtime.GOOS != "linux" // not every system spreads the load
	}, "both listeners to get a connection")
}
