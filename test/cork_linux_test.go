package test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestOnlyAPipelinedFlushIsHeld(t *testing.T) {
	write := func(c netpoll.Connection) error {
		_, err := c.Write([]byte("reply"))
		return err
	}
	flush := func(c netpoll.Connection) error { return testkit.FlushBytes(c, []byte("reply")) }
	flushAppended := func(c netpoll.Connection) error {
		buf := netpoll.NewLinkBuffer()
		_, _ = buf.WriteString("reply")
		assert.NoError(t, c.Writer().Append(buf))
		return c.Writer().Flush()
	}
	// isHeld reports whether the kernel has the reply unsent when send returns.
	var took time.Duration // from the last send until that look
	isHeld := func(t *testing.T, requests string, send func(netpoll.Connection) error) bool {
		var unsent int
		probed := make(chan error, 1)
		s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) (err error) {
			assert.NoError(t, c.Reader().Skip(1))
			start := time.Now()
			assert.NoError(t, send(c))
			unsent, err = unix.IoctlGetInt(testkit.DescriptorOf(c), unix.SIOCOUTQNSD)
			took = time.Since(start)
			probed <- err
			return testkit.ConsumeAll(ctx, c)
		})
		testkit.Send(t, testkit.DialNet(t, s.Addr), requests)
		if err := testkit.Await(t, probed); err != nil {
			t.Skipf("cannot ask the socket for its unsent bytes: %v", err) // an emulator, or Fd is -1
		}
		return unsent > 0
	}

	testkit.CheckLeaks(t)
	assert.False(t, isHeld(t, "1", flush), "the last request's Flush")
	assert.False(t, isHeld(t, "12", write), "Write")
	assert.False(t, isHeld(t, "12", flushAppended), "a Flush of appended buffers")
	if !testkit.Portable {
		const longestHold = time.Millisecond
		testkit.TimedTrial(t, longestHold, func() error {
			time.Sleep(testkit.Briefly) // connections share the timer, which an earlier one may have set
			switch {
			case isHeld(t, "12", flush):
				return nil
			case took >= longestHold:
				return fmt.Errorf("%w: the look came after %v", testkit.ErrSpoiled, took)
			}
			return errors.New("a pipelined Flush was sent at once")
		})
	}
}

func TestDetachPushesHeldReplies(t *testing.T) {
	if testkit.Portable {
		t.Skip("Detach needs a descriptor")
	}
	testkit.CheckLeaks(t)
	var detached sync.Map
	t.Cleanup(func() { // after the servers' cleanups, so every Detach has returned
		detached.Range(func(fd, _ any) bool { return assert.NoError(t, unix.Close(fd.(int))) })
	})
	expectPromptReply(t, func(c netpoll.Connection, _ <-chan struct{}) {
		detached.Store(testkit.DescriptorOf(c), nil)
		assert.NoError(t, c.(interface{ Detach() error }).Detach())
	})
}
