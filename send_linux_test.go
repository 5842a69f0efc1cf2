package netpoll_test

import (
	"io"
	"net"
	"regexp"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func sendUrgentByte(t *testing.T, c net.Conn) {
	t.Helper()
	raw, err := c.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.Send(int(fd), []byte("!"), unix.MSG_OOB) }))
	require.NoError(t, err)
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
	require.NoError(t, unix.SetNonblock(descriptorOf(r.src), false)) // as Fd does on an os.File that shares the socket
	result := r.start(t)
	testkit.Quiet(t, result, "end of the copy")
	require.NoError(t, testkit.Await(t, testkit.Go(r.src.Close)))
	testkit.Await(t, result)
}

// A caller's memory may be a file mapping, whose page faults wait for the disk.
// The world can stop during such a send only if the scheduler knows of the call,
// and then a stack dump, which stops the world, can catch a goroutine inside it.
func TestWorldCanStopDuringASendOfTheCallersMemory(t *testing.T) {
	if testkit.Portable || runtime.GOMAXPROCS(0) == 1 {
		t.Skip("needs our own sends, and a second P to watch them from")
	}
	inCall := regexp.MustCompile(`\[syscall.*\n(.+\n)*.*/sys\.Send`)
	for name, header := range map[string]string{"alone": "", "in a chain": "header"} {
		header := header
		t.Run(name, func(t *testing.T) {
			c, peer := checkedPair(t)
			go io.Copy(io.Discard, peer) //nolint:errcheck // ends with the connection
			go func(w netpoll.Writer) {
				for w.Flush() == nil {
					_, _ = w.WriteString(header)
					_, _ = w.WriteBinary(overflow)
				}
			}(c.Writer())
			testkit.Eventually(t, func() bool { return inCall.Match(allStacks()) }, "a send in the syscall state")
		})
	}
}
