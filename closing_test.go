package netpoll_test

import (
	"context"
	"errors"
	"net"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/block"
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
		return errors.Join(err, flushBytes(c, data))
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
			require.EqualValues(t, 1, callbacks.Load())
		}
	})
}

func TestCloseEndsBlockedCalls(t *testing.T) {
	data := make([]byte, pastKernelBuffers)
	for name, call := range map[string]func(netpoll.Connection) error{
		"Read":  func(c netpoll.Connection) error { _, err := c.Read(make([]byte, 1)); return err },
		"Next":  func(c netpoll.Connection) error { _, err := c.Reader().Next(1); return err },
		"Until": func(c netpoll.Connection) error { _, err := c.Reader().Until(0); return err },
		"Write": func(c netpoll.Connection) error { _, err := c.Write(data); return err },
		"Flush": func(c netpoll.Connection) error { return flushBytes(c, data) },
	} {
		call := call
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, _ := testkit.Pair(t, "tcp")
			result := testkit.Go(func() error { return call(c) })
			testkit.Quiet(t, result, "return")
			require.NoError(t, c.Close())
			require.ErrorIs(t, testkit.Await(t, result), netpoll.ErrConnClosed)
		})
	}
}

func TestOnlyBufferedInputOutlastsClose(t *testing.T) {
	testkit.CheckLeaks(t)
	c := sendingPair(t, []byte("buffered"))
	awaitBuffered(t, c, len("buffered"))
	require.NoError(t, c.Close())
	r, w := c.Reader(), c.Writer()

	_, readErr := c.Read(make([]byte, 1))
	_, writeErr := c.Write([]byte("x"))
	_, mallocErr := w.Malloc(1)
	_, nextErr := r.Next(len("buffered") + 1)
	for i, err := range []error{readErr, writeErr, mallocErr, nextErr, w.WriteByte(0), w.Flush()} {
		assert.ErrorIs(t, err, netpoll.ErrConnClosed, "call %d", i)
	}
	assert.Zero(t, w.MallocLen())
	assert.NoError(t, r.Release())
	got, err := r.ReadString(r.Len())
	assert.NoError(t, err)
	assert.Equal(t, "buffered", got)
	assert.NoError(t, r.Release())
}

func TestLoansOutliveTheirConnection(t *testing.T) {
	// scribble overwrites what the pools hold for the calling goroutine. Under
	// netpoll_debug, poison does so for all of them.
	scribble := func() {
		for size := 64; size <= 256*kiB; size += size / 8 {
			for i := 0; i < 4; i++ {
				clear(block.Get(size).Buf)
			}
		}
	}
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
				s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
					defer scribble()
					look = borrow(c)
					return errors.Join(c.Close(), c.Reader().Release()) // as if from a goroutine that knows of no loan
				})
				peer := testkit.DialNet(t, s.Addr)
				testkit.Send(t, peer, data)
				s.awaitClose(t)
				testkit.ExpectClosed(t, peer)
				scribble()
				testkit.SameBytes(t, data, look())
			})
		}
	}
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	for _, where := range []string{"OnPrepare", "OnConnect", "Framer", "OnRequest", "OnDisconnect", "CloseCallback"} {
		where := where
		t.Run(where, func(t *testing.T) {
			testkit.CheckLeaks(t)
			logs := testkit.CaptureLogs(t)
			var armed atomic.Bool
			pass := func(callback string) {
				if callback == where && armed.Swap(false) {
					panic("tripped")
				}
			}
			closed := make(chan struct{}, 3)
			s := testkit.Serve(t,
				func(ctx context.Context, c netpoll.Connection) error {
					pass("OnRequest")
					return testkit.Echo(ctx, c)
				},
				netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
					_ = c.AddCloseCallback(func(netpoll.Connection) error { closed <- struct{}{}; return nil })
					_ = c.AddCloseCallback(func(netpoll.Connection) error { pass("CloseCallback"); return nil })
					pass("OnPrepare")
					return context.Background()
				}),
				netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context {
					pass("OnConnect")
					return ctx
				}),
				netpoll.WithFramer(anyBytesFramer(func() { pass("Framer") })),
				netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { pass("OnDisconnect") }))
			bystander := testkit.DialNet(t, s.Addr)
			testkit.RoundTrip(t, bystander, "before")

			armed.Store(true)
			victim := testkit.DialNet(t, s.Addr)
			if where == "OnDisconnect" || where == "CloseCallback" {
				testkit.CloseWrite(t, victim)
			} else {
				_, _ = victim.Write([]byte("x")) // it may be closed already
			}
			testkit.ExpectClosed(t, victim)
			testkit.Await(t, closed)
			logs.Await(t, "tripped")
			logs.Await(t, "closing_test.go")

			for _, c := range []net.Conn{bystander, testkit.DialNet(t, s.Addr)} {
				testkit.RoundTrip(t, c, "after")
			}
		})
	}
}

// anyBytesFramer calls itself, and takes whatever has arrived for a frame.
type anyBytesFramer func()

func (f anyBytesFramer) FrameSize(data []byte, _ int) (int, error) {
	f()
	return len(data), nil
}

func TestNothingDependsOnAFinalizer(t *testing.T) {
	inOwnProcess(t, func() {
		debug.SetGCPercent(-1)
		s := serveWatched(t, testkit.Echo)
		for _, end := range []func(c netpoll.Connection, peer net.Conn){
			func(c netpoll.Connection, _ net.Conn) { require.NoError(t, c.Close()) },
			func(_ netpoll.Connection, peer net.Conn) { require.NoError(t, peer.Close()) },
			func(_ netpoll.Connection, peer net.Conn) { testkit.Reset(t, peer) },
		} {
			c, peer := s.connect(t)
			testkit.RoundTrip(t, peer, "x")
			end(c, peer)
			s.awaitClose(t)
		}
		testkit.RoundTrip(t, testkit.Dial(t, s.Addr), "x") // left to Shutdown
	})
}
