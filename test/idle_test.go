package test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const shortIdleTime = 100 * time.Millisecond

func TestMaxIdleTimeClosesASilentConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	start := time.Now()
	s := testkit.ServeWatched(t, testkit.Echo, netpoll.WithMaxIdleTime(shortIdleTime))
	_, peer := s.Connect(t)
	dialled, dialledPeer := testkit.Pair(t, "tcp", netpoll.WithMaxIdleTime(shortIdleTime))

	testkit.ExpectRest(t, peer, nil)
	require.GreaterOrEqual(t, time.Since(start), shortIdleTime)
	require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrMaxIdleTime)
	testkit.ExpectRest(t, dialledPeer, nil)
	require.ErrorIs(t, netpoll.CloseCause(dialled), netpoll.ErrMaxIdleTime)
}

func TestMaxIdleTimeSparesAConnectionInUse(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		testkit.TimedTrial(t, shortIdleTime/2, func() error {
			gate, finish := testkit.Gate(t)
			defer finish()
			s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
				if p, _ := c.Reader().Peek(1); string(p) == "b" {
					<-gate
				}
				return testkit.ConsumeAll(ctx, c)
			}, netpoll.WithMaxIdleTime(shortIdleTime))
			_, receiving := s.Connect(t)
			sending, _ := s.Connect(t)
			_, busy := s.Connect(t)

			// A write fails only if the trial has.
			_, _ = busy.Write([]byte("b"))
			for i := 0; i < 30; i++ {
				_, _ = receiving.Write([]byte("x"))
				_, _ = sending.Write([]byte("x"))
				time.Sleep(shortIdleTime / 10)
			}
			spared := len(s.Causes) == 0
			finished := time.Now()
			finish()
			testkit.ExpectClosed(t, busy)
			lasted := time.Since(finished)
			for i := 0; i < 3; i++ {
				require.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrMaxIdleTime)
			}
			if !spared {
				return errors.New("a connection in use was closed")
			}
			require.GreaterOrEqual(t, lasted, shortIdleTime, "the idle time starts when the handler returns")
			return nil
		})
	})
}

func TestMaxIdleTimeSparesAPausedConnectionThatIsBeingRead(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		data := testkit.Overflow()
		testkit.TimedTrial(t, shortIdleTime/2, func() error {
			c, peer := testkit.Pair(t, "tcp", netpoll.WithMaxIdleTime(shortIdleTime))
			defer peer.Close()
			defer c.Close()
			testkit.WriteInBackground(peer, data)
			for i := 0; i < 30; i++ {
				_ = c.Reader().Skip(1) // fails only if the trial has
				time.Sleep(shortIdleTime / 10)
			}
			cause := netpoll.CloseCause(c)
			if cause != nil {
				require.ErrorIs(t, cause, netpoll.ErrMaxIdleTime)
			}
			return cause
		})
	})
}
