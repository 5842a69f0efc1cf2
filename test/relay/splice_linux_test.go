package relay

import (
	"io"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/testkit"
)

// transfer sends data through the pair, from a's peer to b's.
func (p pair) transfer(t *testing.T, data []byte) {
	t.Helper()
	sent := testkit.WriteInBackground(p.a.peer, data)
	testkit.Expect(t, p.b.peer, data)
	require.NoError(t, <-sent)
}

// startBulk leaves the last read of a's input a large one, so that the next is a splice.
// A unix socket delivers a write of this size whole.
func (p pair) startBulk(t *testing.T) { p.transfer(t, chunk[:32<<10]) }

func TestUrgentDataIsSteppedOver(t *testing.T) {
	testkit.CheckLeaks(t)
	p := join(t, served(t), dialled(t))
	for _, before := range [][]byte{chunk, chunk[:1], chunk[:32<<10]} {
		p.transfer(t, before)
		testkit.OnSocket(t, p.a.peer, func(fd int) { assert.NoError(t, unix.Send(fd, []byte("!"), unix.MSG_OOB)) })
		p.transfer(t, []byte("after"))
	}
	p.finish(t)
}

func TestSocketInBlockingModeDoesNotHoldThePoller(t *testing.T) {
	if testkit.Portable {
		t.Skip("package net's own calls would block")
	}
	testkit.CheckLeaks(t)
	p := join(t, unixSocket(t), dialled(t))
	p.startBulk(t)
	require.NoError(t, unix.SetNonblock(testkit.DescriptorOf(p.b.c), false)) // as Fd does on an os.File that shares the socket
	p.stall(t)
	require.NoError(t, testkit.Await(t, testkit.Go(p.b.c.Close)))
	require.ErrorIs(t, p.result(t), net.ErrClosed)
}

// splicePipes counts the ends of the pipes that are for splicing, which alone have been enlarged.
func splicePipes() (n int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if size, _ := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); fd > 2 && size > 16*os.Getpagesize() {
			n++
		}
	}
	return n
}

// needsLargePipes skips a test if splicePipes cannot tell them from others.
func needsLargePipes(t *testing.T) {
	pipe, err := sys.BorrowPipe()
	require.NoError(t, err)
	defer pipe.Release()
	if testkit.Portable || splicePipes() == 0 {
		t.Skip("nothing is spliced, or the system does not enlarge pipes")
	}
}

func TestNoPipeIsHeldWhileWaiting(t *testing.T) {
	needsLargePipes(t)
	for name, start := range map[string]func(a, b netpoll.Connection){
		"Relay":   func(a, b netpoll.Connection) { netpoll.Relay(a, b, nil) },
		"io.Copy": func(a, b netpoll.Connection) { go io.Copy(b, a) }, //nolint:errcheck // the cleanup ends it
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			p := pair{a: unixSocket(t), b: dialled(t)}
			start(p.a.c, p.b.c)
			p.startBulk(t)
			p.startBulk(t)
			testkit.Eventually(t, func() bool { return splicePipes() == 0 }, "no pipe while waiting for input")

			testkit.ShrinkSendBuffer(p.b.c)
			sent := testkit.WriteUntilBlocked(t, p.a.peer)
			testkit.Eventually(t, func() bool { return splicePipes() == 0 }, "no pipe while waiting for room")
			testkit.Expect(t, p.b.peer, sent)
		})
	}
}

func TestBulkGoesThroughAPipe(t *testing.T) {
	needsLargePipes(t)
	testkit.CheckLeaks(t)
	p := join(t, unixSocket(t), dialled(t))
	testkit.Eventually(t, func() bool { return splicePipes() == 0 }, "earlier pipes to be closed")
	p.ping(t)
	require.Zero(t, splicePipes(), "small messages need none")
	testkit.Eventually(t, func() bool { p.startBulk(t); return splicePipes() > 0 }, "a pipe")
	p.finish(t)
}
