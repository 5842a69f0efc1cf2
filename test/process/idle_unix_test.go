//go:build unix

package process

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// playCrowd holds clients, whose descriptors then do not count against the server's limit.
// "<n> <address>" connects n, which each send a byte; "leave" has them read its echo and close.
func playCrowd(t *testing.T) {
	var clients []net.Conn
	testkit.Obey(func(line string) {
		if line == "leave" {
			for _, c := range clients {
				testkit.Expect(t, c, "x")
				require.NoError(t, c.Close())
			}
			clients = nil
			return
		}
		var n int
		var address string
		_, err := fmt.Sscan(line, &n, &address)
		require.NoError(t, err)
		for i := 0; i < n; i++ {
			c, err := net.DialTimeout("tcp", address, testkit.Hang)
			require.NoError(t, err)
			if i%20 != 0 { // most end with a reset, or TIME_WAIT would use up the machine's ports
				require.NoError(t, c.(*net.TCPConn).SetLinger(0))
			}
			testkit.Send(t, c, "x")
			clients = append(clients, c)
		}
	})
}

// withCrowd runs body in a process of its own, beside one that holds clients.
func withCrowd(t *testing.T, body func(crowd testkit.Partner)) {
	t.Helper()
	if testkit.Role() == "crowd" {
		playCrowd(t)
		return
	}
	testkit.InOwnProcess(t, func() { body(testkit.StartPartner(t, "crowd")) })
}

// expectIdleCPU checks that the process uses under 1% of a core once its work is done.
func expectIdleCPU(t *testing.T) {
	t.Helper()
	const window = 300 * time.Millisecond
	testkit.Trial(t, func() error {
		debug.FreeOSMemory() // or the runtime would sweep and scavenge in the background
		time.Sleep(window)   // lets timers that back off grow long
		stats, goroutines := netpoll.ReadStats(), runtime.NumGoroutine()
		// On a busy host one wake-up can be billed for milliseconds. Watching for
		// longer evens that out, and does nothing for a process that keeps working.
		var used, watched time.Duration
		for watched == 0 || (used >= watched/100 && watched < 10*window) {
			used += testkit.CPUTimeOf(t, func() { time.Sleep(window) })
			watched += window
		}
		err := testkit.Within(watched/100, used, "idling")
		if err != nil && (netpoll.ReadStats() != stats || runtime.NumGoroutine() != goroutines) {
			return fmt.Errorf("%w by traffic, or by workers that were leaving: %w", testkit.ErrSpoiled, err)
		}
		return err
	})
}

func TestIdleConnectionsUseNoCPU(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const limit = 4 * kiB
		gate, open := testkit.Gate(t)
		defer open()
		stuck := testkit.ServeWatched(t, testkit.StuckOn(gate), netpoll.WithReadBufferLimit(limit))
		dialled := func(t *testing.T) (netpoll.Connection, net.Conn) {
			return testkit.Pair(t, "tcp", netpoll.WithReadBufferLimit(limit))
		}
		leaveOpen := func(testing.TB, net.Conn) {}
		for _, pair := range []func(*testing.T) (netpoll.Connection, net.Conn){stuck.Connect, dialled} {
			for _, unread := range []int{0, 1, 8 * limit} {
				for _, end := range []func(testing.TB, net.Conn){leaveOpen, testkit.CloseWrite, testkit.Reset} {
					c, peer := pair(t)
					testkit.Send(t, peer, make([]byte, unread))
					testkit.AwaitBuffered(t, c, min(unread, limit))
					end(t, peer)
				}
			}
		}

		blocked, _ := dialled(t)
		testkit.WriteInBackground(blocked, make([]byte, testkit.PastKernelBuffers))

		lingering, _ := dialled(t)
		testkit.WriteUntilBlocked(t, lingering)
		require.NoError(t, lingering.Close())

		full := testkit.ServeWatched(t, testkit.Echo, netpoll.WithMaxConnections(1))
		_, admitted := full.Connect(t)
		testkit.RoundTrip(t, admitted, "x")
		testkit.DialNet(t, full.Addr)

		expectIdleCPU(t)
	})
}

func TestTenThousandClientsStallAndAreKilled(t *testing.T) {
	withCrowd(t, func(crowd testkit.Partner) {
		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		const batch = 100 // within any system's backlog
		clients := int(min(10_000, (limit.Cur/batch-1)*batch))

		peeked := make(chan struct{}, clients)
		var calls atomic.Int64
		s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
			if calls.Add(1) <= int64(clients) {
				peeked <- struct{}{}
			}
			_, err := c.Reader().Peek(1)
			return err
		})
		for i := 0; i < clients; i++ {
			if i%batch == 0 {
				crowd.Order(t, fmt.Sprint(batch, " ", s.Addr))
			}
			testkit.Await(t, peeked)
		}
		expectIdleCPU(t)
		require.EqualValues(t, clients, calls.Load())

		require.NoError(t, crowd.Process.Kill())
		testkit.Eventually(t, func() bool { return len(s.Causes) >= clients }, "the close callbacks")
		require.NoError(t, s.Shutdown(testkit.Context(t)))
		require.Equal(t, clients, len(s.Causes))
	})
}

func TestServerSurvivesRunningOutOfDescriptors(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs a backlog of 500, which keeps a connection that could not be accepted")
	}
	withCrowd(t, func(crowd testkit.Partner) {
		logs := testkit.CaptureLogs(t)
		s := testkit.ServeWatched(t, testkit.Echo)
		_, resident := s.Connect(t)
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}))

		for episode := 0; episode < 2; episode++ {
			crowd.Order(t, fmt.Sprint(500, " ", s.Addr))
			testkit.Eventually(t, func() bool { return unix.Fstat(63, new(unix.Stat_t)) == nil }, "the last descriptor to be taken")
			logs.Await(t, unix.EMFILE.Error())
			expectIdleCPU(t)
			testkit.RoundTrip(t, resident, "still served")

			crowd.Order(t, "leave")
			for i := 0; i < 500; i++ {
				s.AwaitClose(t)
			}
		}
		testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "recovered")
		require.LessOrEqual(t, strings.Count(logs.String(), "\n"), 10, "log lines:\n%s", logs)
	})
}
