package relay

import (
	"context"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestResetFollowsTheBytesBeforeIt(t *testing.T) {
	eachPair(t, true, func(t *testing.T, p pair) {
		p.ping(t)
		testkit.Send(t, p.a.peer, "last words")
		testkit.Reset(t, p.a.tcp)
		expectReset(t, p.b.peer, []byte("last words"))
		require.Error(t, p.result(t))
	})
}

func TestResetBeforeTheRelayIsPassedOn(t *testing.T) {
	testkit.CheckLeaks(t)
	a, b := dialled(t), dialled(t)
	testkit.Send(t, b.peer, "last words")
	testkit.Reset(t, b.tcp)
	testkit.AwaitInactive(t, b.c)
	p := join(t, a, b)
	expectReset(t, a.peer, []byte("last words"))
	require.Error(t, p.result(t))
}

// needsSocketErrors skips a test in which only asking the socket shows a reset.
func needsSocketErrors(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("only a read or a write finds a reset")
	}
}

func TestResetWhereNoReadIsUnderWay(t *testing.T) {
	needsSocketErrors(t)
	testkit.CheckLeaks(t)
	for name, test := range map[string]func(t *testing.T, p pair){
		"paused": func(t *testing.T, p pair) {
			p.stall(t)
			testkit.Reset(t, p.a.tcp)
			require.Error(t, p.result(t))
			_, err := readChunks(t, p.b.peer)
			require.NotEqual(t, io.EOF, err)
		},
		"half-closed": func(t *testing.T, p pair) {
			testkit.CloseWrite(t, p.a.peer)
			testkit.ExpectRest(t, p.b.peer, nil)
			testkit.Reset(t, p.a.tcp)
			require.Error(t, p.result(t))
			testkit.Eventually(t, func() bool { _, err := p.b.peer.Write([]byte("x")); return err != nil }, "the reset")
		},
	} {
		for kind, open := range map[string]opener{"tcp": served, "tls": tlsServer, "wrapper": wrapper} {
			test, open := test, open
			t.Run(name+" "+kind, func(t *testing.T) {
				t.Parallel()
				test(t, join(t, open(t), dialled(t)))
			})
		}
	}
}

func TestResetByTheSideThatDoesNotRead(t *testing.T) {
	eachPair(t, true, func(t *testing.T, p pair) {
		stop := p.stall(t)
		testkit.Send(t, p.b.peer, "too large")
		testkit.Reset(t, p.b.tcp)
		require.Error(t, p.result(t))
		testkit.Await(t, stop())
		if runtime.GOOS != "windows" {
			testkit.Expect(t, p.a.peer, "too large")
		}
		testkit.ExpectClosed(t, p.a.peer) // the sender may have taken the reset
	})
}

func TestResetOfTheSideThatIsStillOpen(t *testing.T) {
	eachPair(t, true, func(t *testing.T, p pair) {
		testkit.CloseWrite(t, p.a.peer)
		testkit.ExpectRest(t, p.b.peer, nil)
		testkit.Send(t, p.b.peer, "half a reply")
		testkit.Reset(t, p.b.tcp)
		expectReset(t, p.a.peer, []byte("half a reply"))
		require.Error(t, p.result(t))
	})
}

func TestCloseOfOneSideResetsBothPeers(t *testing.T) {
	eachPair(t, true, func(t *testing.T, p pair) {
		p.ping(t)
		require.NoError(t, p.a.c.Close())
		require.ErrorIs(t, p.result(t), net.ErrClosed)
		expectReset(t, p.a.peer, nil)
		expectReset(t, p.b.peer, nil)
	})
}

func TestAbortOfOneSideResetsBothPeers(t *testing.T) {
	testkit.CheckLeaks(t)
	p := join(t, served(t), dialled(t))
	require.NoError(t, netpoll.Abort(p.b.c))
	require.ErrorIs(t, p.result(t), netpoll.ErrAborted)
	expectReset(t, p.a.peer, nil)
	expectReset(t, p.b.peer, nil)
}

func TestBytesForAClosedOutputEndTheRelay(t *testing.T) {
	testkit.CheckLeaks(t)
	p := join(t, served(t), dialled(t))
	require.NoError(t, netpoll.CloseWrite(p.b.c))
	testkit.Send(t, p.b.peer, "still flows")
	testkit.Expect(t, p.a.peer, "still flows")
	testkit.Send(t, p.a.peer, "lost")
	require.ErrorIs(t, p.result(t), netpoll.ErrConnClosed)
	expectReset(t, p.a.peer, nil)
}

func TestWriteTimeoutEndsAStalledPair(t *testing.T) {
	testkit.CheckLeaks(t)
	p := join(t, served(t), dialled(t))
	p.stall(t)
	require.NoError(t, p.b.c.SetWriteTimeout(testkit.Briefly))
	require.ErrorIs(t, p.result(t), netpoll.ErrWriteTimeout)
	_, err := readChunks(t, p.b.peer)
	require.NotEqual(t, io.EOF, err)
}

// inOnConnect opens a side whose OnConnect relays it to b, so that no limit can close it sooner.
func inOnConnect(t *testing.T, b side, opts ...netpoll.Option) (pair, *testkit.Server) {
	p, joined := pair{b: b, done: make(chan error, 2)}, make(chan netpoll.Connection, 1)
	s := testkit.Serve(t, nil, append(opts, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
		netpoll.Relay(c, b.c, func(err error) { p.done <- err })
		joined <- c
		return ctx
	}))...)
	peer := testkit.DialNet(t, s.Addr)
	p.a = side{testkit.Await(t, joined), peer, peer}
	return p, s
}

// chatter sends a byte each millisecond for d, or until the pair ends. It returns when it sent the
// last byte that is sure to have found the pair open: the next to last that got through.
func chatter(from, to net.Conn, d time.Duration) (sure time.Time) {
	var last time.Time
	for end, buf := time.Now().Add(d), []byte{0}; time.Now().Before(end); time.Sleep(time.Millisecond) {
		at := time.Now()
		_, _ = from.Write(buf)
		if _, err := to.Read(buf); err != nil {
			break
		}
		sure, last = last, at
	}
	return sure
}

func TestIdleLimitCountsTrafficInEitherDirection(t *testing.T) {
	testkit.CheckLeaks(t)
	const limit = 60 * time.Millisecond
	for _, inward := range []bool{true, false} {
		p, _ := inOnConnect(t, dialled(t), netpoll.WithMaxIdleTime(limit))
		from, to := p.a.peer, p.b.peer
		if !inward {
			from, to = to, from
		}
		ended := testkit.Go(func() time.Time { p.done <- <-p.done; return time.Now() })
		last := chatter(from, to, 2*limit)
		assert.GreaterOrEqual(t, testkit.Await(t, ended).Sub(last), limit)
		require.ErrorIs(t, p.result(t), netpoll.ErrMaxIdleTime)
	}
}

func TestIdleLimitClosesCleanlyUnlessBytesAreHeldUp(t *testing.T) {
	testkit.CheckLeaks(t)
	p, _ := inOnConnect(t, dialled(t), netpoll.WithMaxIdleTime(testkit.Moment))
	require.ErrorIs(t, p.result(t), netpoll.ErrMaxIdleTime)
	testkit.ExpectRest(t, p.a.peer, nil)
	testkit.ExpectRest(t, p.b.peer, nil)

	b := dialled(t)
	testkit.ShrinkSendBuffer(b.c)
	require.NoError(t, netpoll.Send(b.c, testkit.Overflow()))
	p, _ = inOnConnect(t, b, netpoll.WithMaxIdleTime(testkit.Moment))
	require.ErrorIs(t, p.result(t), netpoll.ErrMaxIdleTime)
	expectReset(t, p.a.peer, nil)
	testkit.Reset(t, b.tcp)
}

// quietTime is the silence after which Shutdown closes a pair.
const quietTime = 500 * time.Millisecond

func TestShutdown(t *testing.T) {
	testkit.CheckLeaks(t)
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	for name, test := range map[string]func(t *testing.T, p pair, s *testkit.Server){
		"closes a silent pair": func(t *testing.T, p pair, s *testkit.Server) {
			p.ping(t)
			require.NoError(t, s.Shutdown(testkit.Context(t)))
			require.Len(t, p.done, 1, "Shutdown waits for done")
			require.ErrorIs(t, p.result(t), netpoll.ErrShutdown)
			testkit.ExpectRest(t, p.a.peer, nil)
			testkit.ExpectRest(t, p.b.peer, nil)
		},
		"waits for a busy pair": func(t *testing.T, p pair, s *testkit.Server) {
			began, stop := time.Now(), p.stall(t)
			stopped := testkit.BeginShutdown(t, s)
			sent := stop()
			total := testkit.Go(func() int {
				defer p.a.peer.Close() //nolint:errcheck // the reader would hang
				return <-sent
			})
			got, err := readChunks(t, p.b.peer)
			require.NoError(t, p.b.peer.Close())
			require.NoError(t, testkit.Await(t, stopped))
			if result := p.result(t); time.Since(began) < quietTime { // or a slow machine may have made it silent
				require.NoError(t, result)
				require.Equal(t, io.EOF, err)
				require.Equal(t, testkit.Await(t, total), got)
			}
		},
		"resets a busy pair when it is out of time": func(t *testing.T, p pair, s *testkit.Server) {
			testkit.ShrinkSendBuffer(p.b.c)
			require.NoError(t, netpoll.Send(p.b.c, testkit.Overflow()))
			require.ErrorIs(t, s.Shutdown(expired), context.Canceled)
			require.ErrorIs(t, p.result(t), netpoll.ErrShutdown)
			expectReset(t, p.a.peer, nil)
			stopped := testkit.GoShutdown(t, s)
			testkit.Quiet(t, stopped, "end of Shutdown while the dialled side has output")
			testkit.Reset(t, p.b.tcp)
			require.NoError(t, testkit.Await(t, stopped))
		},
	} {
		test := test
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, s := inOnConnect(t, dialled(t))
			test(t, p, s)
		})
	}
}

func TestShutdownLosesNothingThatWasRead(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems may drop unread input at a reset, or linger and count what they discard")
	}
	testkit.CheckLeaks(t)
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	p, s := inOnConnect(t, dialled(t))
	before := netpoll.ReadStats().BytesIn
	p.stall(t)
	_ = s.Shutdown(expired)
	require.ErrorIs(t, p.result(t), netpoll.ErrShutdown)
	got, _ := readChunks(t, p.b.peer)
	assert.EqualValues(t, netpoll.ReadStats().BytesIn-before, got)
}
