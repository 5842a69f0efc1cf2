package listener

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestOptionChangedOnAListenerInUseHolds(t *testing.T) {
	if testkit.Portable {
		t.Skip("package net's Accept sets the options")
	}
	testkit.CheckLeaks(t)
	ln := testkit.ListenNet(t, "tcp")
	s := testkit.ServeWatchedOn(t, ln, testkit.Echo)
	s.Connect(t)
	testkit.OnSocket(t, ln, func(fd int) { require.NoError(t, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 77)) })
	time.Sleep(2 * testkit.Moment) // so that the next client ends a quiet spell, and the one after does not
	for i := 0; i < 2; i++ {
		c, peer := s.Connect(t)
		testkit.RoundTrip(t, peer, "x")
		idle, err := unix.GetsockoptInt(testkit.DescriptorOf(c), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)
		require.NoError(t, err)
		require.Equal(t, 77, idle)
	}
}
