package interop

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// Each use is closed by its subtest's cleanups. goleak has no options, and counts
// its retries, so a slow machine gives the library longer too.
func TestGoleakFindsNothingAfterUse(t *testing.T) {
	for name, use := range map[string]func(*testing.T){
		"a server and its client": func(t *testing.T) {
			s := testkit.Serve(t, testkit.Echo, netpoll.WithMaxIdleTime(time.Hour))
			testkit.RoundTrip(t, testkit.Dial(t, s.Addr, netpoll.WithReadTimeout(time.Hour)), "x")
		},
		"a bare listener": func(t *testing.T) {
			c, peer := testkit.AcceptedPair(t, "tcp")
			testkit.Send(t, peer, "x")
			testkit.Expect(t, c, "x")
		},
		"a datagram loop": func(t *testing.T) {
			socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
			require.NoError(t, err)
			loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) { _ = d.Reply(d.Data) })
			served := testkit.Go(func() error { return loop.Serve(socket) })
			testkit.RoundTrip(t, testkit.DialNet(t, socket.LocalAddr()), "x")
			require.NoError(t, loop.Shutdown(t.Context()))
			require.NoError(t, testkit.Await(t, served))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Isolate(t, func() {
				for range 2 { // the second time after a restart
					t.Run("use", use)
					goleak.VerifyNone(t)
				}
			})
		})
	}
}
