package shutdown

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestShutdownWaitsForAClientThatAWrapperHasAccepted(t *testing.T) {
	testkit.CheckLeaks(t)
	inner, accepted := testkit.ListenNet(t, "tcp"), make(chan struct{}, 1)
	gate, open := testkit.Gate(t)
	defer open()
	s := testkit.ServeOn(t, testkit.AcceptWith(inner, func() (net.Conn, error) {
		c, err := inner.Accept()
		if err == nil {
			accepted <- struct{}{}
			<-gate
		}
		return c, err
	}), testkit.Echo)
	client := testkit.DialNet(t, s.Addr)
	testkit.Await(t, accepted)
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	require.ErrorIs(t, s.Shutdown(expired), context.Canceled)
	done := testkit.GoShutdown(t, s)
	testkit.Quiet(t, done, "end of Shutdown")
	open()
	require.NoError(t, testkit.Await(t, done))
	testkit.ExpectClosed(t, client)
}

// Package net's Close waits for the user's own calls on the socket.
func TestDatagramShutdownKeepsToItsContextWhileTheSocketIsInUse(t *testing.T) {
	testkit.CheckLeaks(t)
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) { _ = d.Reply(d.Data) })
	served := testkit.Go(func() error { return loop.Serve(socket) })
	testkit.RoundTrip(t, testkit.DialNet(t, socket.LocalAddr()), "x")

	raw, err := socket.SyscallConn()
	require.NoError(t, err)
	inUse := make(chan struct{})
	gate, open := testkit.Gate(t)
	defer open()
	testkit.Go(func() error { return raw.Control(func(uintptr) { close(inUse); <-gate }) })
	testkit.Await(t, inUse)
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Moment)
	defer cancel()
	require.ErrorIs(t, testkit.Await(t, testkit.Go(func() error { return loop.Shutdown(ctx) })), context.DeadlineExceeded)
	open()
	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	require.NoError(t, testkit.Await(t, served))
}
