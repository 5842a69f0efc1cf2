package test

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestWriteTimeoutDoesNotBoundAFileCopyThatProgresses(t *testing.T) {
	const timeout, pieces, piece = 150 * time.Millisecond, 30, 256 << 10
	testkit.CheckLeaks(t)
	testkit.TimedTrial(t, timeout/2, func() error {
		c, peer := testkit.Pair(t, "unix", netpoll.WithWriteTimeout(timeout)) // its buffer is small, and does not grow
		read := testkit.Go(func() (err error) {
			for i := 0; i < pieces && err == nil; i++ {
				time.Sleep(2 * timeout / pieces)
				_, err = io.CopyN(io.Discard, peer, piece)
			}
			return err
		})
		if _, err := io.Copy(c, fileOf(t, nil, pieces*piece)); err != nil {
			return err
		}
		require.NoError(t, testkit.Await(t, read))
		return nil
	})
}

func TestCopyStopsAtAShortWriteAndKeepsTheRest(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	sendAndHangUp(t, peer, []byte("taken, left"))
	testkit.AwaitLen(t, c, len("taken, left"))
	n, err := io.Copy(testkit.WriterFunc(func(p []byte) (int, error) { return min(len(p), len("taken, ")), nil }), c)
	require.ErrorIs(t, err, io.ErrShortWrite)
	require.EqualValues(t, len("taken, "), n)
	testkit.ExpectRest(t, c, []byte("left"))
}
