package netpoll_test

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/testkit"
)

const lateRequest = "a closed socket would answer this with a reset"

func TestWriteAfterCloseWriteLosesNoOutput(t *testing.T) {
	c, peer := checkedPair(t)
	reply := testkit.Pattern(pastPeersWindow)
	testkit.Send(t, c, reply)
	testkit.CloseWrite(t, c)
	_, err := c.Write([]byte("x"))
	require.ErrorIs(t, err, netpoll.ErrConnClosed)
	require.NoError(t, c.Close())
	testkit.Send(t, peer, lateRequest)
	expectRest(t, peer, reply)
}

func TestWriteRacingWithCloseLosesNoOutput(t *testing.T) {
	testkit.CheckLeaks(t)
	reply := make([]byte, pastPeersWindow)
	for round := 0; round < 300; round++ { // few rounds put the FIN inside a Write
		c, peer := testkit.Pair(t, "tcp")
		testkit.Send(t, c, reply)
		closed := make(chan error, 1)
		sent := len(reply)
		for i := 0; ; i++ {
			if i == 10 {
				go func() { closed <- c.Close() }()
			}
			n, err := c.Write(reply[:1])
			if sent += n; err != nil {
				require.ErrorIs(t, err, net.ErrClosed)
				break
			}
		}
		require.NoError(t, testkit.Await(t, closed))
		testkit.Send(t, peer, lateRequest)
		got, err := io.Copy(io.Discard, peer)
		require.GreaterOrEqual(t, got, int64(sent), "the peer's read ended with %v", err)
		require.NoError(t, peer.Close())
	}
}

func TestInputThatArrivesDuringAFailedCopyIsRead(t *testing.T) {
	const later = "later"
	data := testkit.Pattern(900 * kiB) // within the read limit, and more than a unix socket takes
	src, sender := checkedPair(t)
	dst, receiver := testkit.Pair(t, "unix")
	testkit.Send(t, sender, data)
	awaitLen(t, src, len(data))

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

// The runtime preempts only while its monitor thread is awake, and that sleeps when the process does.
func TestComputingHandlerIsPreemptedInAProcessThatWasIdle(t *testing.T) {
	withOnePoller(t, 1, func() {
		waited := make(chan time.Duration, 1)
		s := serveWatched(t, func(ctx context.Context, c netpoll.Connection) error {
			var ran atomic.Bool
			go ran.Store(true) // needs the only P
			start := time.Now()
			for !ran.Load() {
				continue
			}
			waited <- time.Since(start)
			return consumeAll(ctx, c)
		})
		onSomeTry(t, "a prompt preemption", func() bool {
			c, peer := s.connect(t)
			defer c.Close()
			// A shell sends the byte, as a system call of ours would wake the monitor.
			socket, err := peer.(*net.TCPConn).File()
			require.NoError(t, err)
			defer socket.Close()
			sender := exec.Command("sh", "-c", "sleep 0.1; printf x")
			sender.Stdout = socket
			require.NoError(t, sender.Start())
			prompt := testkit.Await(t, waited) < 2*fairDelay
			require.NoError(t, sender.Wait())
			return prompt
		})
	})
}

func TestUDPErrorQueueIsEmptied(t *testing.T) {
	if testkit.Portable {
		t.Skip("only a poller would spin on it")
	}
	testkit.CheckLeaks(t)
	loopback := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	socket, err := net.ListenUDP("udp4", loopback)
	require.NoError(t, err)
	gone, err := net.ListenUDP("udp4", loopback)
	require.NoError(t, err)
	require.NoError(t, gone.Close())
	raw, err := socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_RECVERR, 1) }))
	require.NoError(t, err)
	ready := func() (ready bool) {
		require.NoError(t, raw.Control(func(fd uintptr) { ready = sys.Readable(int(fd)) }))
		return ready
	}
	_, err = socket.WriteTo([]byte("refused"), gone.LocalAddr())
	require.NoError(t, err)
	testkit.Eventually(t, ready, "the error to be queued")

	loop := netpoll.NewDatagramLoop(func(context.Context, *netpoll.Datagram) {})
	served := testkit.Go(func() error { return loop.Serve(socket) })
	testkit.Eventually(t, func() bool { return !ready() }, "the socket to stop being ready")
	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	require.NoError(t, testkit.Await(t, served))
}

func TestSharedListenerInBlockingModeDoesNotStopTheCollector(t *testing.T) {
	t.Parallel()
	testkit.Isolate(t, func() {
		ln := testkit.ListenNet(t, "tcp")
		for i := 0; i < 2; i++ { // two acceptors, so that one can lose the race
			loop, err := netpoll.NewEventLoop(testkit.Echo)
			require.NoError(t, err)
			go loop.Serve(ln) //nolint:errcheck // it ends with the process, as a blocked accept would hold up Shutdown
		}
		testkit.RoundTrip(t, testkit.DialNet(t, ln.Addr()), "serving")
		file, err := ln.(*net.TCPListener).File()
		require.NoError(t, err)
		defer file.Close()
		require.NoError(t, unix.SetNonblock(int(file.Fd()), false))
		for i := 0; i < 50; i++ {
			testkit.RoundTrip(t, testkit.DialNet(t, ln.Addr()), "still serving")
			runtime.GC()
		}
	})
}
