package test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestDeadlineLeavesTheOtherDirectionsTimeoutOption(t *testing.T) {
	t.Run("write timeout", func(t *testing.T) {
		c, _ := testkit.CheckedPair(t, netpoll.WithWriteTimeout(testkit.Briefly))
		require.NoError(t, c.SetReadDeadline(time.Now().Add(time.Hour)))
		require.ErrorIs(t, testkit.Await(t, testkit.GoOverflow(c)), netpoll.ErrWriteTimeout)
	})
	t.Run("read timeout", func(t *testing.T) {
		c, _ := testkit.CheckedPair(t, netpoll.WithReadTimeout(testkit.Briefly))
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(time.Hour)))
		require.ErrorIs(t, testkit.Await(t, testkit.GoRead(c)), netpoll.ErrReadTimeout)
	})
}
