package test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// A diary records callbacks in the order in which they ran.
type diary chan string

func newDiary() diary { return make(diary, 1024) }

func (d diary) expect(t *testing.T, entries ...string) {
	t.Helper()
	for _, want := range entries {
		require.Equal(t, want, testkit.Await(t, d))
	}
}

func (d diary) quiet(t *testing.T) {
	t.Helper()
	testkit.Quiet(t, d, "callback")
}

func (d diary) onClose(entry string) netpoll.CloseCallback {
	return func(netpoll.Connection) error {
		d <- entry
		return errors.New("ignored")
	}
}

// closes records "closed" at the teardown of each connection.
func (d diary) closes() netpoll.Option {
	return netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		_ = c.AddCloseCallback(d.onClose("closed"))
		return nil
	})
}

func (d diary) onDisconnect(_ context.Context, c netpoll.Connection) {
	if c.IsActive() {
		d <- "disconnect, yet active"
	}
	d <- "disconnect"
}

// onByte consumes and records one byte a call.
func (d diary) onByte(_ context.Context, c netpoll.Connection) error {
	text, _ := c.Reader().ReadString(1)
	d <- text
	return errors.New("ignored")
}

// onByteThen is onByte that goes on to wait for release.
func (d diary) onByteThen(release <-chan struct{}) netpoll.OnRequest {
	return func(ctx context.Context, c netpoll.Connection) error {
		defer func() { <-release }()
		return d.onByte(ctx, c)
	}
}

// onFrame consumes and records one frame a call.
func (d diary) onFrame(_ context.Context, c netpoll.Connection) error {
	size := netpoll.FrameSize(c)
	if size > c.Reader().Len() {
		d <- "an incomplete frame"
	}
	frame, err := c.Reader().ReadString(size)
	d <- frame
	return errors.Join(err, c.Reader().Release())
}
