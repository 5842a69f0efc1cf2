//go:build unix

package test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestControlKeepsTheSocketThroughAClose(t *testing.T) {
	eachWithASocket(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		raw := rawConnOf(t, c)
		require.NoError(t, testkit.Await(t, testkit.Go(func() error {
			return raw.Control(func(fd uintptr) {
				assert.NoError(t, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_OOBINLINE, 1))
				assert.NoError(t, c.Close())
				on, err := syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_OOBINLINE)
				assert.NoError(t, err)
				assert.NotZero(t, on)
			})
		})))
		testkit.ExpectClosed(t, peer)
	})
}

func TestControlSetsOptionsOfTheRealSocket(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, rawConnOf(t, c).Control(func(fd uintptr) {
		assert.NoError(t, syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1}))
	}))
	require.NoError(t, c.Close())
	assert.ErrorIs(t, testkit.Await(t, testkit.GoRead(peer)), syscall.ECONNRESET)
}
