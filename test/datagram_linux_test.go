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

func setUDPOption(t *testing.T, socket *net.UDPConn, level, option int) {
	var err error
	testkit.OnSocket(t, socket, func(fd int) { err = unix.SetsockoptInt(fd, level, option, 1) })
	if err != nil {
		t.Skipf("this system lacks the option: %v", err)
	}
}

func TestUDPErrorQueueIsEmptied(t *testing.T) {
	if testkit.Portable {
		t.Skip("only a poller would spin on it")
	}
	testkit.CheckLeaks(t)
	socket := openUDP(t, "udp4", "127.0.0.1")
	deaf := dialUDP(t, loopbackIP, listenUDP(t, loopbackIP)) // it refuses all but its peer, and keeps its port from others
	setUDPOption(t, socket, unix.IPPROTO_IP, unix.IP_RECVERR)
	ready := func() (ready bool) {
		testkit.OnSocket(t, socket, func(fd int) { ready = sys.Readable(fd, 0) })
		return ready
	}
	_, err := socket.WriteTo([]byte("refused"), deaf.LocalAddr())
	require.NoError(t, err)
	testkit.Eventually(t, ready, "the error to be queued")

	serveUDP(t, netpoll.NewDatagramLoop(func(context.Context, *netpoll.Datagram) {}), socket)
	testkit.Eventually(t, func() bool { return !ready() }, "the socket to stop being ready")
}
