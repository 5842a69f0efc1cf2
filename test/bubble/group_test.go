//go:build go1.25

package bubble

import (
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// A bubble's clock stands still while a goroutine waits for a mutex.
func TestPublishersWaitTogetherForAStalledMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const publishers, messages, size = 3, 20, 1000
		var group netpoll.Group
		stalled, _ := pipe(t, netpoll.WithWriteBufferLimit(4*size))
		healthy, peer := pipe(t, netpoll.WithWriteBufferLimit(4*size))
		require.NoError(t, group.Add(stalled))
		require.NoError(t, group.Add(healthy))
		var all sync.WaitGroup
		for range publishers {
			all.Go(func() {
				for range messages {
					group.Send(testkit.Pattern(size))
				}
			})
		}
		_, err := io.CopyN(io.Discard, peer, publishers*messages*size)
		assert.NoError(t, err)
		all.Wait()
		assert.ErrorIs(t, netpoll.CloseCause(stalled), netpoll.ErrWriteBufferFull)
	})
}

// While most members are held up the machine may be to blame, but not for ever.
func TestSlowMajoritySetsThePaceOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1000
		var group netpoll.Group
		slow, peer := pipe(t, netpoll.WithWriteBufferLimit(4*size))
		require.NoError(t, group.Add(slow))
		ended := testkit.Go(func() (err error) {
			for p := make([]byte, 4*size); err == nil; _, err = peer.Read(p) {
				time.Sleep(25 * time.Millisecond)
			}
			return err
		})
		start := time.Now()
		for message := make([]byte, size); slow.IsActive() && time.Since(start) < 20*time.Second; {
			group.Send(message)
		}
		assert.InDelta(t, 10, time.Since(start).Seconds(), 1)
		assert.ErrorIs(t, netpoll.CloseCause(slow), netpoll.ErrWriteBufferFull)
		_ = netpoll.Abort(slow) // a pipe has no reset
		<-ended
	})
}
