package test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/testkit"
)

func sendUrgentByte(t *testing.T, c net.Conn) {
	t.Helper()
	testkit.OnSocket(t, c, func(fd int) { assert.NoError(t, unix.Send(fd, []byte("!"), unix.MSG_OOB)) })
}

func TestRelayStepsOverUrgentData(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRelay(t, "tcp")
	result := r.start(t)
	sendUrgentByte(t, r.sender)
	testkit.Send(t, r.sender, "open")
	testkit.Expect(t, r.receiver, "open")

	sendUrgentByte(t, r.sender)
	testkit.Send(t, r.sender, "last")
	testkit.CloseWrite(t, r.sender)
	expectCopied(t, result, len("12openlast"))
	testkit.Expect(t, r.receiver, "last")
}

func TestRelayFromASocketInBlockingModeCanBeClosed(t *testing.T) {
	if testkit.Portable {
		t.Skip("package net's own reads would block")
	}
	testkit.CheckLeaks(t)
	r := newRelay(t, "tcp")
	defer r.sender.Close()
	require.NoError(t, unix.SetNonblock(testkit.DescriptorOf(r.src), false)) // as Fd does on an os.File that shares the socket
	result := r.start(t)
	testkit.Quiet(t, result, "end of the copy")
	require.NoError(t, testkit.Await(t, testkit.Go(r.src.Close)))
	testkit.Await(t, result)
}

func TestInputThatArrivesDuringAFailedCopyIsRead(t *testing.T) {
	const later = "later"
	data := testkit.Pattern(900 * kiB) // within the read limit, and more than a unix socket takes
	src, sender := testkit.CheckedPair(t)
	dst, receiver := testkit.Pair(t, "unix")
	testkit.Send(t, sender, data)
	testkit.AwaitLen(t, src, len(data))

	var copied int64
	done := testkit.Go(func() (err error) {
		copied, err = src.(io.WriterTo).WriteTo(dst)
		return err
	})
	testkit.Expect(t, receiver, data[:1])
	testkit.Send(t, sender, later)
	testkit.Quiet(t, done, "end of the copy") // meanwhile the poller uses up the edge
	require.NoError(t, dst.SetWriteDeadline(time.Now()))
	require.ErrorIs(t, testkit.Await(t, done), os.ErrDeadlineExceeded)
	testkit.Expect(t, src, string(data[copied:])+later)
}
