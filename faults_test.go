//go:build netpoll_debug && unix && !netpoll_portable

package netpoll_test

import (
	"io"
	"math/rand"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/testkit"
)

func inject(t *testing.T, fault func(call sys.Call, size int) (limit int, err error)) {
	sys.Inject(fault)
	t.Cleanup(func() { sys.Inject(nil) })
}

// failNext makes the next n calls of one kind fail, and returns a check that they were made.
func failNext(t *testing.T, kind sys.Call, n int64, errno syscall.Errno) (awaitAll func()) {
	var calls atomic.Int64
	inject(t, func(call sys.Call, _ int) (int, error) {
		if call == kind && calls.Add(1) <= n {
			return 0, errno
		}
		return 0, nil
	})
	return func() {
		t.Helper()
		testkit.Eventually(t, func() bool { return calls.Load() >= n }, "the faults to strike")
	}
}

func TestChaosWithPassingFaults(t *testing.T) {
	// A kernel that gives EAGAIN sends a new edge later, and an injected one does
	// not. That rules out accept, and recv in edge-triggered mode.
	mayBlockFalsely := []sys.Call{sys.CallSend}
	if !testkit.Edge {
		mayBlockFalsely = append(mayBlockFalsely, sys.CallRecv)
	}
	for name, fault := range map[string]struct {
		calls []sys.Call
		err   error // nil shortens the call
	}{
		"short writes":    {[]sys.Call{sys.CallSend}, nil},
		"short reads":     {[]sys.Call{sys.CallRecv}, nil},
		"EINTR":           {[]sys.Call{sys.CallRecv, sys.CallSend, sys.CallAccept, sys.CallPollWait}, syscall.EINTR},
		"ENOBUFS on send": {[]sys.Call{sys.CallSend}, syscall.ENOBUFS},
		"spurious EAGAIN": {mayBlockFalsely, syscall.EAGAIN},
	} {
		fault := fault
		t.Run(name, func(t *testing.T) {
			var struck atomic.Int64
			inject(t, func(call sys.Call, size int) (int, error) {
				if !slices.Contains(fault.calls, call) || rand.Intn(3) != 0 {
					return 0, nil
				}
				struck.Add(1)
				return 1 + rand.Intn(size+1), fault.err
			})
			runChaos(t, 1)
			require.Positive(t, struck.Load())
		})
	}
}

func TestAcceptResumesAfterErrors(t *testing.T) {
	for _, errno := range []syscall.Errno{
		syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EPERM,
		syscall.ECONNABORTED, syscall.ENETDOWN, syscall.EHOSTUNREACH,
	} {
		errno := errno
		t.Run(errno.Error(), func(t *testing.T) {
			testkit.CheckLeaks(t)
			logs := testkit.CaptureLogs(t)
			s := testkit.Serve(t, testkit.Echo)
			for episode := 0; episode < 2; episode++ {
				awaitFaults := failNext(t, sys.CallAccept, 3, errno)
				testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "x")
				awaitFaults()
			}
			require.LessOrEqual(t, strings.Count(logs.String(), "\n"), 2)
		})
	}
}

func TestSocketErrorEndsOnlyItsConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	s := serveWatched(t, testkit.Echo)
	_, bystander := s.connect(t)

	_, peer := s.connect(t)
	failNext(t, sys.CallRecv, 1, syscall.EHOSTUNREACH)
	testkit.Send(t, peer, "x")
	require.ErrorIs(t, testkit.Await(t, s.causes), syscall.EHOSTUNREACH)
	testkit.ExpectClosed(t, peer)

	c, _ := s.connect(t)
	failNext(t, sys.CallSend, 1, syscall.EHOSTUNREACH)
	require.ErrorIs(t, flushBytes(c, []byte("lost")), syscall.EHOSTUNREACH)
	require.ErrorIs(t, flushBytes(c, []byte("after a gap")), netpoll.ErrConnClosed)

	testkit.RoundTrip(t, bystander, "x")
}

func TestFailedRegistrationRefusesOneConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	s := serveWatched(t, testkit.Echo)
	_, bystander := s.connect(t)
	testkit.RoundTrip(t, bystander, "x")

	failNext(t, sys.CallPollControl, 1, syscall.ENOSPC)
	testkit.ExpectClosed(t, testkit.DialNet(t, s.Addr))

	failNext(t, sys.CallPollControl, 1, syscall.ENOSPC)
	_, err := netpoll.Dial(testkit.Context(t), "tcp", testkit.ListenNet(t, "tcp").Addr().String())
	require.ErrorIs(t, err, syscall.ENOSPC)

	testkit.RoundTrip(t, bystander, "x")
	testkit.RoundTrip(t, testkit.Dial(t, s.Addr), "x")
}

// Pausing, resuming and waiting to write may each change a registration. If
// that fails the transfer may fail too, but must neither hang nor go wrong.
func TestFailedInterestChangeNeverHangs(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	data := testkit.Pattern(2 * miB)
	s := testkit.ServeOn(t, testkit.Listen(t, "unix"), testkit.Echo, netpoll.WithReadBufferLimit(16*kiB))
	for nth := int64(1); nth <= 12; nth++ {
		c := testkit.Dial(t, s.Addr, netpoll.WithReadBufferLimit(16*kiB))
		testkit.RoundTrip(t, c, "x")
		var left atomic.Int64
		left.Store(nth)
		inject(t, func(call sys.Call, _ int) (int, error) {
			if call == sys.CallPollControl && left.Add(-1) == 0 {
				return 0, syscall.ENOMEM
			}
			return 0, nil
		})
		sent := writeInBackground(c, data)
		echo := make([]byte, len(data))
		n := testkit.Await(t, testkit.Go(func() int { n, _ := io.ReadFull(c, echo); return n }))
		testkit.SameBytes(t, data[:n], echo[:n])
		require.True(t, n == len(data) || left.Load() <= 0, "cut short with no fault")
		_ = testkit.Await(t, sent) // it must end, in whichever way
		require.NoError(t, c.Close())
		sys.Inject(nil)
	}
}
