package listener

import (
	"net"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestSharedListenerInBlockingModeDoesNotStopTheCollector(t *testing.T) {
	t.Parallel()
	testkit.Isolate(t, func() {
		ln := testkit.ListenNet(t, "tcp")
		for i := 0; i < 2; i++ { // two acceptors, so that one can lose the race
			loop, err := netpoll.NewEventLoop(testkit.Echo)
			require.NoError(t, err)
			go loop.Serve(ln) //nolint:errcheck // it ends with the process, as a blocked accept would hold up Shutdown
		}
		testkit.RoundTrip(t, testkit.DialNet(t, ln.Addr()), "serving")
		file, err := ln.(*net.TCPListener).File()
		require.NoError(t, err)
		defer file.Close()
		require.NoError(t, unix.SetNonblock(int(file.Fd()), false))
		for i := 0; i < 50; i++ {
			testkit.RoundTrip(t, testkit.DialNet(t, ln.Addr()), "still serving")
			runtime.GC()
		}
	})
}
