package listener

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestAcceptedAddressesOverIPv6(t *testing.T) {
	testkit.CheckLeaks(t)
	c, peer := testkit.ServedPair(t, testkit.Listen(t, "tcp6"), nil)
	assert.Equal(t, peer.LocalAddr().String(), c.RemoteAddr().String())
	assert.Equal(t, peer.RemoteAddr().String(), c.LocalAddr().String())
}

func TestLocalAddrOnAWildcardListenerIsTheRealOne(t *testing.T) {
	testkit.CheckLeaks(t)
	ln, err := netpoll.Listen("tcp", ":0")
	require.NoError(t, err)
	defer ln.Close()
	peer := testkit.DialNet(t, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: ln.Addr().(*net.TCPAddr).Port})
	c := testkit.Accept(t, ln)
	assert.Equal(t, peer.RemoteAddr().String(), c.LocalAddr().String())
	assert.Equal(t, peer.LocalAddr().String(), c.RemoteAddr().String())
}

func TestAddressesAreRealAndSurviveClose(t *testing.T) {
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		require.NoError(t, c.Close())
		for _, pair := range [][2]net.Addr{{peer.RemoteAddr(), c.LocalAddr()}, {peer.LocalAddr(), c.RemoteAddr()}} {
			require.IsType(t, pair[0], pair[1])
			assert.Equal(t, pair[0].Network(), pair[1].Network())
			assert.Equal(t, pair[0].String(), pair[1].String())
		}
	})
}
