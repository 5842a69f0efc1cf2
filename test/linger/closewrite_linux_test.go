package linger

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestCloseWriteThatIsCutShortEndsWithAReset(t *testing.T) {
	eachKindOfTCP(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
		testkit.Pend(t, c.Writer(), testkit.Overflow())
		require.ErrorIs(t, netpoll.CloseWrite(c), netpoll.ErrWriteTimeout)
		require.NoError(t, c.Close())
		expectReset(t, peer, 0)
	})
}
