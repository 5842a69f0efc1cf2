package process

import (
	"context"
	"net"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestIdleWorkersExit(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const clients, handful = 200, 8
		var arrived sync.WaitGroup
		arrived.Add(clients)
		s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
			arrived.Done()
			arrived.Wait() // so that each needs a worker of its own
			return c.Close()
		})
		before := runtime.NumGoroutine()
		var peer net.Conn
		for i := 0; i < clients; i++ {
			peer = testkit.DialNet(t, s.Addr)
			testkit.Send(t, peer, "x")
		}
		testkit.ExpectClosed(t, peer)
		// Counting sleeps, not reading the clock, stretches the 5 s on a loaded machine.
		for i := 0; i < 500 && runtime.NumGoroutine() > before+handful; i++ {
			time.Sleep(10 * time.Millisecond)
		}
		require.LessOrEqual(t, runtime.NumGoroutine(), before+handful)
	})
}

func TestNothingDependsOnAFinalizer(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		debug.SetGCPercent(-1)
		s := testkit.ServeWatched(t, testkit.Echo)
		for _, end := range []func(c netpoll.Connection, peer net.Conn){
			func(c netpoll.Connection, _ net.Conn) { require.NoError(t, c.Close()) },
			func(_ netpoll.Connection, peer net.Conn) { require.NoError(t, peer.Close()) },
			func(_ netpoll.Connection, peer net.Conn) { testkit.Reset(t, peer) },
		} {
			c, peer := s.Connect(t)
			testkit.RoundTrip(t, peer, "x")
			end(c, peer)
			s.AwaitClose(t)
		}
		testkit.RoundTrip(t, testkit.Dial(t, s.Addr), "x") // left to Shutdown
	})
}
