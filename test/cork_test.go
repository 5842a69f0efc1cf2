package test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// Left alone, the kernel would hold a reply sent with MSG_MORE for 200 ms.
func TestHeldRepliesArePushed(t *testing.T) {
	for name, then := range map[string]func(c netpoll.Connection, trialOver <-chan struct{}){
		"by a plain send":      func(c netpoll.Connection, over <-chan struct{}) { _, _ = c.Write([]byte("!")); <-over },
		"by a read that waits": func(c netpoll.Connection, _ <-chan struct{}) { _, _ = c.Reader().Next(2) },
		"by the handler's end": func(netpoll.Connection, <-chan struct{}) {},
		"by Close":             func(c netpoll.Connection, _ <-chan struct{}) { _ = c.Close() },
		"by the timer":         func(_ netpoll.Connection, over <-chan struct{}) { <-over },
	} {
		then := then
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			expectPromptReply(t, then)
		})
	}
}

// expectPromptReply flushes a reply while a second request is buffered, then calls then.
func expectPromptReply(t *testing.T, then func(c netpoll.Connection, trialOver <-chan struct{})) {
	t.Helper()
	testkit.TimedTrial(t, 50*time.Millisecond, func() error {
		over, end := testkit.Gate(t)
		defer end()
		s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
			if c.Reader().Len() == 2 {
				assert.NoError(t, testkit.ReplyWith(c, 1))
				then(c, over)
			}
			return nil
		})
		peer := testkit.DialNet(t, s.Addr)
		defer peer.Close()
		start := time.Now()
		testkit.Send(t, peer, "12")
		testkit.Expect(t, peer, "1")
		return testkit.Within(100*time.Millisecond, time.Since(start), "the reply")
	})
}
