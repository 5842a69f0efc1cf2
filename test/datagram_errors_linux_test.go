package test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestUDPErrorQueueIsEmptied(t *testing.T) {
	if testkit.Portable {
		t.Skip("only a poller would spin on it")
	}
	testkit.CheckLeaks(t)
	loopback := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	socket, err := net.ListenUDP("udp4", loopback)
	require.NoError(t, err)
	gone, err := net.ListenUDP("udp4", loopback)
	require.NoError(t, err)
	require.NoError(t, gone.Close())
	raw, err := socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_RECVERR, 1) }))
	require.NoError(t, err)
	ready := func() (ready bool) {
		require.NoError(t, raw.Control(func(fd uintptr) { ready = sys.Readable(int(fd)) }))
		return ready
	}
	_, err = socket.WriteTo([]byte("refused"), gone.LocalAddr())
	require.NoError(t, err)
	testkit.Eventually(t, ready, "the error to be queued")

	loop := netpoll.NewDatagramLoop(func(context.Context, *netpoll.Datagram) {})
	served := testkit.Go(func() error { return loop.Serve(socket) })
	testkit.Eventually(t, func() bool { return !ready() }, "the socket to stop being ready")
	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	require.NoError(t, testkit.Await(t, served))
}
