package memory

import (
	"context"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// idleCosts returns the heap that a connection and its peer take once they have exchanged a line,
// as found in several rounds, least first. Each peer sends greeting first, which an option must consume.
func idleCosts(t *testing.T, greeting string, on netpoll.OnRequest, opts ...netpoll.Option) []int64 {
	t.Helper()
	var peers [200]net.Conn
	s, costs := testkit.Serve(t, on, opts...), make([]int64, 5)
	for round := range costs { // any one may also pay for a new thread or a larger table
		before := testkit.LiveHeap()
		for i := range peers {
			peer, err := net.Dial("tcp", s.Addr.String())
			require.NoError(t, err)
			peers[i] = peer
			testkit.Send(t, peer, greeting+"line\n")
			testkit.Expect(t, peer, "line\n")
		}
		costs[round] = (testkit.LiveHeap() - before) / int64(len(peers))
		for i, peer := range peers {
			testkit.Reset(t, peer)
			peers[i] = nil
		}
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == 0 }, "the connections to close")
	}
	slices.Sort(costs)
	t.Log("bytes for each connection:", costs)
	return costs
}

func TestIdleConnectionCostsNoMoreForItsOptionsOrItsPast(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const noise = 48 // the smallest thing that a connection borrows takes 80 bytes
		plain := idleCosts(t, "", testkit.Echo)
		most := plain[len(plain)/2] + noise // the least may be of a round in which something older was freed

		assert.Less(t, idleCosts(t, "", testkit.EchoOneFrame, testkit.ByLine,
			netpoll.WithReadBufferLimit(64*kiB), netpoll.WithMaxMessageSize(miB), netpoll.WithMaxConnections(1000),
			netpoll.WithReadTimeout(time.Hour), netpoll.WithWriteTimeout(time.Hour), netpoll.WithMaxIdleTime(time.Hour),
		)[0], most, "with a Framer, limits and timeouts")

		assert.Less(t, idleCosts(t, "!", testkit.Echo, netpoll.WithReadTimeout(time.Hour),
			netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
				_, err := c.Read(make([]byte, 1)) // it has to wait, as nothing is buffered before OnPrepare reads
				assert.NoError(t, err)
				return context.Background()
			}),
		)[0], most, "after a Read")

		assert.Less(t, idleCosts(t, "", func(ctx context.Context, c netpoll.Connection) error {
			defer netpoll.Hold(c)()
			return testkit.Echo(ctx, c)
		})[0], most, "after a Hold")
	})
}

// dialCounted returns a connection that is counted in live for as long as anything refers to it.
func dialCounted(t *testing.T, ln net.Listener, live *atomic.Int64) (c netpoll.Connection, peer net.Conn) {
	t.Helper()
	c, err := netpoll.DialConnection("tcp", ln.Addr().String(), testkit.Hang)
	require.NoError(t, err)
	marker := new([64]byte) // the connection itself is part of a cycle, where no finalizer runs
	live.Add(1)
	runtime.SetFinalizer(marker, func(*[64]byte) { live.Add(-1) })
	require.NoError(t, c.SetOnRequest(func(context.Context, netpoll.Connection) error {
		runtime.KeepAlive(marker)
		return nil
	}))
	return c, testkit.Accept(t, ln)
}

func TestClosedConnectionIsCollectedBeforeItsTimeout(t *testing.T) {
	for name, end := range map[string]func(*testing.T, netpoll.Connection, net.Conn, <-chan error){
		"closed during a Read": func(t *testing.T, c netpoll.Connection, _ net.Conn, read <-chan error) {
			require.NoError(t, c.Close())
			require.ErrorIs(t, testkit.Await(t, read), net.ErrClosed)
		},
		"closed after a Read": func(t *testing.T, c netpoll.Connection, peer net.Conn, read <-chan error) {
			testkit.Send(t, peer, "x")
			require.NoError(t, testkit.Await(t, read))
			require.NoError(t, c.Close())
		},
	} {
		end := end
		t.Run(name, func(t *testing.T) {
			testkit.OnPollers(t, 1, 1, func() { // on one P, Close finishes before the Read that it wakes
				var live atomic.Int64
				ln := testkit.ListenNet(t, "tcp")
				for i := 0; i < 3; i++ {
					c, peer := dialCounted(t, ln, &live)
					require.NoError(t, c.SetReadTimeout(time.Hour))
					read := testkit.GoRead(c)
					testkit.Quiet(t, read, "end of the Read")
					end(t, c, peer, read)
				}
				testkit.Eventually(t, func() bool { runtime.GC(); return live.Load() == 0 }, "the connections to be collected")
			})
		})
	}
}
