package test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestCloseRacesWithEveryCall(t *testing.T) {
	type call = func(netpoll.Connection) error
	data := testkit.Pattern(20 * kiB)
	read := func(c netpoll.Connection) error { _, err := c.Read(make([]byte, 3000)); return err }
	write := func(c netpoll.Connection) error { _, err := c.Write(data); return err }
	borrow := func(c netpoll.Connection) error {
		r := c.Reader()
		_, peekErr := r.Peek(5000)
		_, nextErr := r.Next(5000)
		_, untilErr := r.Until(0)
		_, sliceErr := r.Slice(100)
		return errors.Join(peekErr, nextErr, untilErr, sliceErr, r.Skip(1), r.Release())
	}
	flush := func(c netpoll.Connection) error {
		p, err := c.Writer().Malloc(5000)
		copy(p, data)
		_ = c.Writer().MallocLen()
		return errors.Join(err, testkit.FlushBytes(c, data))
	}
	inspect := func(c netpoll.Connection) error {
		_, _, _ = c.IsActive(), c.Reader().Len(), c.RemoteAddr()
		_, _, _ = c.SetDeadline(time.Now().Add(time.Hour)), c.SetReadTimeout(time.Hour), c.SetIdleTimeout(time.Hour)
		time.Sleep(50 * time.Microsecond)
		return netpoll.CloseCause(c)
	}

	testkit.EachNetwork(t, func(t *testing.T, network string) {
		s := testkit.ServeOn(t, testkit.Listen(t, network), testkit.Echo)
		for round := 0; round < 60; round++ {
			c := testkit.Dial(t, s.Addr)
			var callbacks atomic.Int64
			require.NoError(t, c.AddCloseCallback(func(c netpoll.Connection) error {
				callbacks.Add(1)
				return c.Close()
			}))
			var results []<-chan error
			for _, f := range [][]call{{borrow, flush, inspect}, {read, read, write, write, inspect}}[round%2] {
				f := f
				results = append(results, testkit.Go(func() (err error) {
					for err == nil {
						err = f(c)
					}
					return err
				}))
			}
			time.Sleep(time.Duration(round) * 20 * time.Microsecond)
			for _, closed := range []<-chan error{testkit.Go(c.Close), testkit.Go(c.Close), testkit.Go(c.Close)} {
				require.NoError(t, testkit.Await(t, closed))
			}
			for _, result := range results {
				require.ErrorIs(t, testkit.Await(t, result), netpoll.ErrConnClosed)
			}
			testkit.Eventually(t, func() bool { return callbacks.Load() > 0 }, "the close callback")
			require.EqualValues(t, 1, callbacks.Load())
		}
	})
}

func TestCloseEndsBlockedCalls(t *testing.T) {
	type call = func(netpoll.Connection) <-chan error
	goWrite := func(c netpoll.Connection) <-chan error { return testkit.WriteInBackground(c, testkit.Overflow()) }
	for name, tc := range map[string]struct{ read, write call }{
		"Read and Write": {func(c netpoll.Connection) <-chan error { return testkit.GoRead(c) }, goWrite},
		"Skip and Flush": {func(c netpoll.Connection) <-chan error { return goSkip(c, 1) }, testkit.GoOverflow},
		"Next and Flush": {func(c netpoll.Connection) <-chan error {
			return testkit.Go(func() error { _, err := c.Reader().Next(1); return err })
		}, testkit.GoOverflow},
		"Until and Write": {func(c netpoll.Connection) <-chan error {
			return testkit.Go(func() error { _, err := c.Reader().Until(0); return err })
		}, goWrite},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
				read, written := tc.read(c), tc.write(c)
				testkit.Quiet(t, written, "return before the kernel had every byte")
				require.Empty(t, read, "a read returned with no input")
				require.NoError(t, c.Close())
				for _, err := range []error{testkit.Await(t, read), testkit.Await(t, written)} {
					assert.ErrorIs(t, err, netpoll.ErrConnClosed)
					assert.ErrorIs(t, err, net.ErrClosed)
					assert.NotErrorIs(t, err, netpoll.ErrEOF)
				}
			})
		})
	}
}

func TestOnlyBufferedInputOutlastsClose(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Send(t, peer, "ab")
	testkit.AwaitLen(t, c, 2)
	r, w := c.Reader(), c.Writer()
	testkit.Pend(t, w, "never flushed")
	require.NoError(t, c.Close())
	testkit.ExpectClosed(t, peer)

	x, pending := []byte("x"), w.MallocLen()
	errOf := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"Malloc":      errOf(w.Malloc(1)),
		"WriteBinary": errOf(w.WriteBinary(x)),
		"WriteString": errOf(w.WriteString("x")),
		"WriteByte":   w.WriteByte('x'),
		"WriteDirect": w.WriteDirect(x, 0),
		"MallocAck":   w.MallocAck(0),
		"Append":      w.Append(bufferOf(t, x)),
		"Flush":       w.Flush(),
		"Write":       errOf(c.Write(x)),
		"Read":        errOf(c.Read(x)),
		"Next":        errOf(r.Next(3)),
	} {
		assert.ErrorIs(t, err, netpoll.ErrConnClosed, name)
		assert.ErrorIs(t, err, net.ErrClosed, name)
	}
	assert.Equal(t, pending, w.MallocLen(), "a refused write adds nothing")
	assert.NoError(t, r.Release())
	testkit.ExpectNext(t, r, "a")
	rest, err := r.ReadString(r.Len())
	assert.NoError(t, err)
	assert.Equal(t, "b", rest)
	assert.NoError(t, errors.Join(r.Release(), r.Release(), c.Close(),
		c.SetReadTimeout(1), c.SetWriteTimeout(1), c.SetOnRequest(testkit.Echo), c.AddCloseCallback(nil)))
}

func TestLoansOutliveTheirConnection(t *testing.T) {
	for _, size := range []int{100, 40 * kiB} {
		data := testkit.Pattern(size)
		// Each returns a way to look at the loan later.
		for name, borrow := range map[string]func(netpoll.Connection) func() []byte{
			"Next": func(c netpoll.Connection) func() []byte {
				p, _ := c.Reader().Next(size)
				return func() []byte { return p }
			},
			"Peek": func(c netpoll.Connection) func() []byte {
				p, _ := c.Reader().Peek(size)
				return func() []byte { return p }
			},
			"Malloc": func(c netpoll.Connection) func() []byte {
				p, _ := c.Writer().Malloc(size)
				copy(p, data)
				return func() []byte { return p }
			},
			"Slice": func(c netpoll.Connection) func() []byte {
				slice, _ := c.Reader().Slice(size)
				assert.NoError(t, c.Reader().Release())
				return func() []byte { p, _ := slice.Next(size); return p }
			},
		} {
			borrow := borrow
			t.Run(name, func(t *testing.T) {
				testkit.CheckLeaks(t)
				var look func() []byte
				s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
					defer soilPool()
					look = borrow(c)
					return errors.Join(c.Close(), c.Reader().Release()) // as if from a goroutine that knows of no loan
				})
				peer := testkit.DialNet(t, s.Addr)
				testkit.Send(t, peer, data)
				s.AwaitClose(t)
				testkit.ExpectClosed(t, peer)
				soilPool()
				testkit.SameBytes(t, data, look())
			})
		}
	}
}

func TestCloseCausesAreToldAndCounted(t *testing.T) {
	type ending = func(*testing.T, *testkit.WatchedServer, netpoll.Connection, net.Conn)
	send := func(data string) ending {
		return func(t *testing.T, _ *testkit.WatchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.Send(t, peer, data)
		}
	}
	var want netpoll.CloseCounts
	cases := []struct {
		name    string
		opts    []netpoll.Option
		end     ending
		causes  []error
		counter *int64
	}{
		{"Close", nil, func(t *testing.T, _ *testkit.WatchedServer, c netpoll.Connection, _ net.Conn) {
			require.NoError(t, netpoll.CloseCause(c), "while open")
			require.NoError(t, c.Close())
		}, []error{netpoll.ErrConnClosed, net.ErrClosed}, &want.Local},
		{"FIN", nil, func(t *testing.T, _ *testkit.WatchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.CloseWrite(t, peer)
		}, []error{io.EOF}, &want.Peer},
		{"reset", nil, func(t *testing.T, _ *testkit.WatchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.RoundTrip(t, peer, "x")
			testkit.Reset(t, peer)
		}, []error{socketErrno(syscall.ECONNRESET, 10054)}, &want.Error},
		{"Shutdown", nil, func(t *testing.T, s *testkit.WatchedServer, _ netpoll.Connection, peer net.Conn) {
			testkit.RoundTrip(t, peer, "x")
			testkit.BeginShutdown(t, s.Server)
		}, []error{netpoll.ErrShutdown}, &want.Shutdown},
		{"panic", nil, send("!"), []error{netpoll.ErrPanic}, &want.Panic},
		{
			"idle", []netpoll.Option{netpoll.WithMaxIdleTime(testkit.Moment)},
			send(""), []error{netpoll.ErrMaxIdleTime}, &want.Idle,
		},
		{
			"long frame", []netpoll.Option{testkit.ByLine, netpoll.WithMaxMessageSize(4)},
			send("12345"), []error{netpoll.ErrMessageTooLarge}, &want.Limit,
		},
		{
			"slow frame", []netpoll.Option{testkit.ByLine, netpoll.WithReadTimeout(testkit.Moment)},
			send("1"), []error{netpoll.ErrReadTimeout}, &want.Error,
		},
		{
			"bad frame", []netpoll.Option{netpoll.WithFramer(netpoll.LengthField{Width: 1, Adjust: -2})},
			send("\x00"), []error{netpoll.ErrBadFrame}, &want.Error,
		},
	}
	testkit.InOwnProcess(t, func() {
		testkit.CaptureLogs(t)
		for _, tc := range cases {
			s := testkit.ServeWatched(t, panicOnBang, tc.opts...)
			c, peer := s.Connect(t)
			tc.end(t, s, c, peer)
			cause := testkit.Await(t, s.Causes)
			for _, target := range tc.causes {
				assert.ErrorIs(t, cause, target, tc.name)
			}
			require.NoError(t, c.Close())
			assert.Equal(t, cause, netpoll.CloseCause(c), "%s: the first cause stays", tc.name)
			require.NoError(t, s.Shutdown(testkit.Context(t)))
			*tc.counter++
			require.Equal(t, want, netpoll.ReadStats().Closed, tc.name)
		}
	})
}

// panicOnBang echoes, unless the input starts with "!".
func panicOnBang(ctx context.Context, c netpoll.Connection) error {
	if p, _ := c.Reader().Peek(1); string(p) == "!" {
		panic("bang")
	}
	return testkit.Echo(ctx, c)
}
