package test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestAdoptKeepsSocketOptions(t *testing.T) {
	testkit.CheckLeaks(t)
	conn, peer := netPair(t, "tcp")
	tcp := conn.(*net.TCPConn)
	require.NoError(t, tcp.SetNoDelay(false))
	require.NoError(t, tcp.SetKeepAlivePeriod(77*time.Second))
	file, err := tcp.File()
	require.NoError(t, err)
	file.Fd() // which puts the socket in blocking mode
	require.NoError(t, file.Close())

	c := mustAdopt(t, conn, netpoll.WithOnRequest(testkit.EchoOneFrame), testkit.ByLine)
	testkit.RoundTrip(t, peer, "pipelined\nrequests\n")
	fd := testkit.DescriptorOf(c)
	for option, want := range map[int]int{unix.TCP_NODELAY: 0, unix.TCP_KEEPIDLE: 77} {
		got, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, option)
		require.NoError(t, err)
		assert.Equal(t, want, got, "option %d", option)
	}
	for command, flag := range map[int]int{unix.F_GETFL: unix.O_NONBLOCK, unix.F_GETFD: unix.FD_CLOEXEC} {
		flags, err := unix.FcntlInt(uintptr(fd), command, 0)
		require.NoError(t, err)
		assert.NotZero(t, flags&flag, "fcntl %d", command)
	}
}
