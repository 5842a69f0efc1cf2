package memory

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// These tests weigh the heap, so each runs in a process of its own.

const (
	// heldFactor bounds the memory that each byte held may cost.
	heldFactor = 20
	// heapNoise allows for the runtime, the test itself and each connection's small blocks.
	heapNoise = 256 * kiB
)

// A scale compares the heap's growth with the bytes that buffers hold.
type scale struct {
	*testing.T
	empty int64
}

func newScale(t *testing.T) scale { return scale{t, testkit.LiveHeap()} }

func (s scale) check(held int, when string) {
	s.Helper()
	s.checkBelow(heldFactor*held, fmt.Sprintf("%s, for %d bytes held", when, held))
}

// checkBelow looks again for a while, as another goroutine may be about to give a block back.
func (s scale) checkBelow(limit int, when string) {
	s.Helper()
	var grown int64
	for pause := time.Millisecond; pause < 2*time.Second; pause *= 2 {
		if grown = testkit.LiveHeap() - s.empty; grown <= int64(limit+heapNoise) {
			return
		}
		time.Sleep(pause)
	}
	s.Fatalf("%s: the heap has grown by %d bytes", when, grown)
}

// filler is made before anything is weighed.
var filler = make([]byte, 8*miB)

func TestByteAfterALargeFrameCostsLittle(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const clients = 4
		frame := make([]byte, 8*miB)
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
		s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
			_, _ = c.Reader().Next(netpoll.FrameSize(c))
			_ = c.Reader().Release()
			return testkit.FlushBytes(c, []byte("ok"))
		}, netpoll.WithFramer(netpoll.LengthField{Width: 4}))
		heap, held := newScale(t), 0
		for _, next := range []int{1, 4, 20 * kiB, 200 * kiB} {
			for i := 0; i < clients; i++ {
				c, peer := s.Connect(t)
				testkit.Send(t, peer, frame)
				testkit.Expect(t, peer, "ok")
				testkit.Send(t, peer, frame[:next])
				testkit.AwaitLen(t, c, next)
				held += next
			}
			heap.check(held, "with the next frames begun")
		}
		runtime.KeepAlive(frame)
	})
}

func TestSmallWritesCostLittle(t *testing.T) {
	const rounds = 2000
	malloc := func(w netpoll.Writer, n int) {
		_, err := w.Malloc(n)
		require.NoError(t, err)
	}
	for name, tc := range map[string]struct {
		each  int // the memory that a round may take
		round func(w netpoll.Writer)
	}{
		"between aliased bodies": {600, func(w netpoll.Writer) {
			malloc(w, 4)
			testkit.Pend(t, w, filler[:netpoll.BinaryInplaceThreshold+1])
		}},
		"between aliased bytes": {600, func(w netpoll.Writer) {
			malloc(w, 4)
			require.NoError(t, w.WriteDirect(filler[:1], 0))
		}},
		"kept from a large Malloc": {200, func(w netpoll.Writer) {
			malloc(w, 32*kiB)
			require.NoError(t, w.MallocAck(w.MallocLen()-32*kiB+10))
		}},
		"appended while pending": {800, func(w netpoll.Writer) {
			b := netpoll.NewLinkBuffer()
			malloc(b, 4)
			require.NoError(t, w.Append(b))
		}},
		"appended after Flush": {1000, func(w netpoll.Writer) {
			b := netpoll.NewLinkBuffer(64 * kiB)
			malloc(b, 4)
			require.NoError(t, b.Flush())
			require.NoError(t, w.Append(b))
			malloc(w, 4)
		}},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			testkit.InOwnProcess(t, func() {
				c, _ := testkit.Pair(t, "tcp")
				for _, w := range []netpoll.Writer{c.Writer(), netpoll.NewLinkBuffer(), netpoll.NewWriter(io.Discard)} {
					heap := newScale(t)
					for i := 0; i < rounds; i++ {
						tc.round(w)
					}
					heap.checkBelow(rounds*tc.each, fmt.Sprintf("on a %T", w))
					runtime.KeepAlive(w)
				}
			})
		})
	}
}

func TestLastBytesOfALargeMessageCostLittle(t *testing.T) {
	const size = 4 * miB
	for name, open := range map[string]func(*testing.T) netpoll.Reader{
		"Connection": func(t *testing.T) netpoll.Reader { return testkit.SendingPair(t, filler[:size]).Reader() },
		"NewReader":  func(*testing.T) netpoll.Reader { return netpoll.NewReader(bytes.NewReader(filler)) },
		"Slice": func(t *testing.T) netpoll.Reader {
			b := netpoll.NewLinkBuffer()
			testkit.Send(t, netpoll.NewIOWriter(b), filler[:size])
			r, err := b.Slice(size)
			require.NoError(t, err)
			return r
		},
	} {
		open := open
		t.Run(name, func(t *testing.T) {
			testkit.InOwnProcess(t, func() {
				heap, r := newScale(t), open(t)
				_, err := r.Peek(size)
				require.NoError(t, err)
				first, err := r.Slice(10)
				require.NoError(t, err)
				require.NoError(t, r.Skip(size-20))
				require.NoError(t, r.Release())
				heap.check(first.Len()+r.Len(), "with both ends left")
				testkit.ExpectNext(t, first, filler[:10])
				testkit.ExpectNext(t, r, filler[:10])
			})
		})
	}
}

// A message that had to be joined from pieces would take twice its size.
func TestLargeMessageArrivesInOneBlock(t *testing.T) {
	const size = 4 * miB
	for name, opts := range map[string][]netpoll.Option{
		"Next":   nil,
		"Framer": {netpoll.WithFramer(testkit.FramerFunc(func([]byte, int) (int, error) { return size, nil }))},
	} {
		opts := opts
		t.Run(name, func(t *testing.T) {
			testkit.InOwnProcess(t, func() {
				got := make(chan []byte, 1)
				c, peer := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
					p, err := c.Reader().Next(size)
					got <- p
					return err
				}, opts...).Connect(t)
				data, heap := testkit.Pattern(size), newScale(t)
				testkit.Send(t, peer, data[:size/4])
				testkit.AwaitLen(t, c, size/4)
				testkit.Eventually(t, func() bool { return testkit.LiveHeap()-heap.empty > size-heapNoise }, "room for the whole message")
				testkit.Send(t, peer, data[size/4:])
				testkit.SameBytes(t, data, testkit.Await(t, got))
				heap.checkBelow(size+size/2, "with the message on loan")
				runtime.KeepAlive(data)
			})
		})
	}
}

func TestLargeMessagesReuseTheirBlocks(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector empties pools at random")
	}
	testkit.InOwnProcess(t, func() {
		const size, rounds = 600 * kiB, 100
		debug.SetGCPercent(-1) // a collection empties pools too
		peer := testkit.DialNet(t, testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
			_, err := c.Reader().Next(size)
			return errors.Join(err, c.Reader().Release(), testkit.FlushBytes(c, []byte("ok")))
		}).Addr)
		require.Less(t, testkit.AllocatedBy(func() {
			for i := 0; i < rounds; i++ {
				testkit.Send(t, peer, filler[:size])
				testkit.Expect(t, peer, "ok")
			}
		}), int64(rounds*size/4))
	})
}

// The portable backend takes a read that fills its buffer as a sign of more to come.
func TestSilenceAfterAFullReadCostsLittle(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const clients = 20
		s, heap := testkit.Serve(t, testkit.Echo), newScale(t)
		for i := 0; i < clients; i++ {
			peer := testkit.DialNet(t, s.Addr)
			for _, size := range []int{2 * kiB, 16 * kiB}[:1+i%2] {
				testkit.RoundTrip(t, peer, filler[:size])
			}
		}
		heap.checkBelow(clients*8*kiB, "with every client silent")
	})
}

func TestEmptyMessagesCostNothing(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		c, peer := testkit.UnixgramPair(t)
		heap := newScale(t)
		for i := 0; i < 100_000; i++ {
			if i%1000 == 0 { // every few messages wait for the reader, which is slow on a loaded machine
				require.NoError(t, peer.SetDeadline(time.Now().Add(testkit.Hang)))
			}
			_, _ = peer.Write(nil)
		}
		testkit.Send(t, peer, "x")
		testkit.AwaitLen(t, c, 1)
		heap.check(1, "after a flood of empty messages")
	})
}

func TestRestOfATimedOutFlushCostsLittle(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the system takes one send of any size")
	}
	testkit.InOwnProcess(t, func() {
		const size, step = 16 * miB, 64 * kiB
		c, peer := testkit.Pair(t, "unix")
		heap, start := newScale(t), netpoll.ReadStats().BytesOut
		_, err := c.Writer().Malloc(size)
		require.NoError(t, err)
		require.NoError(t, c.SetWriteTimeout(time.Microsecond))
		for taken := 0; ; {
			require.ErrorIs(t, c.Writer().Flush(), netpoll.ErrWriteTimeout)
			sent := int(netpoll.ReadStats().BytesOut - start)
			if size-sent < 600*kiB {
				heap.check(size-sent, "after the timeout")
				return
			}
			n, err := io.CopyN(io.Discard, peer, int64(min(step, sent-taken)))
			require.NoError(t, err)
			taken += int(n)
		}
	})
}
