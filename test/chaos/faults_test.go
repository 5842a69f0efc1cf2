//go:build netpoll_debug && unix && !netpoll_portable

package chaos

import (
	"fmt"
	"io"
	"math"
	"math/rand"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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

// inHandshake reports whether crypto/tls has called the caller for a handshake.
func inHandshake() bool {
	var callers [32]uintptr
	return slices.ContainsFunc(callers[:runtime.Callers(0, callers[:])], func(pc uintptr) bool {
		return strings.HasSuffix(runtime.FuncForPC(pc).Name(), ".handshakeContext")
	})
}

func TestChaosWithPassingFaults(t *testing.T) {
	// A kernel that gives EAGAIN sends a new edge later, and an injected one does
	// not. That rules out accept, recv in a handshake, and edge-triggered mode.
	for name, fault := range map[string]struct {
		calls []sys.Call
		err   error // nil shortens the call
	}{
		"short writes":    {[]sys.Call{sys.CallSend}, nil},
		"short reads":     {[]sys.Call{sys.CallRecv}, nil},
		"EINTR":           {[]sys.Call{sys.CallRecv, sys.CallSend, sys.CallAccept, sys.CallPollWait}, syscall.EINTR},
		"ENOBUFS on send": {[]sys.Call{sys.CallSend}, syscall.ENOBUFS},
		"spurious EAGAIN": {[]sys.Call{sys.CallSend, sys.CallRecv}, syscall.EAGAIN},
	} {
		fault := fault
		t.Run(name, func(t *testing.T) {
			if testkit.Edge && fault.err == syscall.EAGAIN {
				t.Skip("no edge would follow")
			}
			var struck atomic.Int64
			inject(t, func(call sys.Call, size int) (int, error) {
				if !slices.Contains(fault.calls, call) || rand.Intn(3) != 0 {
					return 0, nil
				}
				if call == sys.CallRecv && fault.err == syscall.EAGAIN && inHandshake() {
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
	s := testkit.ServeWatched(t, testkit.Echo)
	_, bystander := s.Connect(t)

	_, peer := s.Connect(t)
	failNext(t, sys.CallRecv, 1, syscall.EHOSTUNREACH)
	testkit.Send(t, peer, "x")
	require.ErrorIs(t, testkit.Await(t, s.Causes), syscall.EHOSTUNREACH)
	testkit.ExpectClosed(t, peer)

	c, _ := s.Connect(t)
	failNext(t, sys.CallSend, 1, syscall.EHOSTUNREACH)
	require.ErrorIs(t, testkit.FlushBytes(c, []byte("lost")), syscall.EHOSTUNREACH)
	require.ErrorIs(t, testkit.FlushBytes(c, []byte("after a gap")), netpoll.ErrConnClosed)

	testkit.RoundTrip(t, bystander, "x")
}

func TestFailedRegistrationRefusesOneConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	s := testkit.ServeWatched(t, testkit.Echo)
	_, bystander := s.Connect(t)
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
		sent := testkit.WriteInBackground(c, data)
		echo := make([]byte, len(data))
		n := testkit.Await(t, testkit.Go(func() int { n, _ := io.ReadFull(c, echo); return n }))
		testkit.SameBytes(t, data[:n], echo[:n])
		require.True(t, n == len(data) || left.Load() <= 0, "cut short with no fault")
		_ = testkit.Await(t, sent) // it must end, in whichever way
		require.NoError(t, c.Close())
		sys.Inject(nil)
	}
}

func TestWriteOf2GiBIsSplit(t *testing.T) {
	huge, err := unix.Mmap(-1, 0, min(2*giB, math.MaxInt), unix.PROT_READ, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Skipf("no room for the mapping: %v", err)
	}
	defer unix.Munmap(huge) //nolint:errcheck // it was mapped just now
	c, peer := testkit.CheckedPair(t)
	inject(t, func(call sys.Call, size int) (int, error) {
		if call == sys.CallSend && size >= math.MaxInt32 {
			return 0, syscall.EINVAL // as darwin does
		}
		return 0, nil
	})
	written := testkit.WriteInBackground(c, huge)
	testkit.Quiet(t, written, "end of the write")
	testkit.Expect(t, peer, make([]byte, miB))
	require.NoError(t, c.Close())
	require.Error(t, testkit.Await(t, written))
}

// The poller sends what a timed-out TLS write has left.
func TestShortageOfBuffersNeitherStallsNorSpinsThePoller(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	c, peer, _ := testkit.TLSPair(t, server, client, netpoll.WithWriteTimeout(testkit.Briefly))
	var tries atomic.Int64
	inject(t, func(call sys.Call, _ int) (int, error) {
		if call != sys.CallSend {
			return 0, nil
		}
		tries.Add(1)
		return 0, syscall.ENOBUFS
	})
	start := time.Now()
	n, err := c.Write([]byte("late"))
	require.ErrorIs(t, err, netpoll.ErrWriteTimeout)
	for tries.Load() < 50 && time.Since(start) < testkit.Hang {
		require.NotRegexp(t, `time\.Sleep\(.*\n.*\n.*netpoll\.\(`, testkit.Stacks())
		time.Sleep(100 * time.Microsecond)
	}
	assert.LessOrEqual(t, tries.Load(), 10+2*time.Since(start).Milliseconds())
	sys.Inject(nil)
	testkit.Expect(t, peer, "late"[:n])
}

func TestWriteThatTakesTheSocketsErrorLeavesReadNoCleanEnd(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	failNext(t, sys.CallSend, 1, syscall.ETIMEDOUT)
	_, err := c.Write([]byte("x"))
	require.ErrorIs(t, err, syscall.ETIMEDOUT)
	testkit.CloseWrite(t, peer) // a dead socket reads like this once its error is taken
	assert.ErrorIs(t, testkit.Await(t, testkit.GoRead(c)), syscall.ETIMEDOUT)
}

func TestBurstsShareSystemCalls(t *testing.T) {
	testkit.OnPollers(t, 1, 1, func() {
		const burst = 1000
		c, peer := testkit.Pair(t, "tcp")
		var group netpoll.Group
		require.NoError(t, group.Add(c))
		var calls atomic.Int64
		inject(t, func(call sys.Call, _ int) (int, error) {
			if call == sys.CallSend {
				calls.Add(1)
			}
			return 0, nil
		})
		for _, send := range []func([]byte){group.Send, func(p []byte) { require.NoError(t, netpoll.Send(c, p)) }} {
			testkit.TimedTrial(t, time.Millisecond, func() error {
				calls.Store(0)
				for i := 0; i < burst; i++ {
					send([]byte("x"))
				}
				testkit.Expect(t, peer, strings.Repeat("x", burst))
				if calls.Load() > burst/2 {
					return fmt.Errorf("%d calls for %d messages", calls.Load(), burst)
				}
				return nil
			})
		}
	})
}

func TestSendErrorUnderAQueueIsAReset(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	require.NoError(t, netpoll.Send(c, testkit.Overflow()))
	failNext(t, sys.CallSend, 1, syscall.EHOSTUNREACH)
	rest := testkit.Go(func() error { _, err := io.Copy(io.Discard, peer); return err })
	testkit.Eventually(t, func() bool { return netpoll.Unsent(c) == 0 }, "the queue to be dropped")
	assert.ErrorIs(t, netpoll.Send(c, []byte("after a gap")), syscall.EHOSTUNREACH)
	require.NoError(t, c.Close())
	assert.ErrorIs(t, testkit.Await(t, rest), syscall.ECONNRESET)
}
