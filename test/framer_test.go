package test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/big"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

var (
	byteLength = netpoll.LengthField{Width: 1}
	crlf       = netpoll.Delimiter{Bytes: []byte("\r\n")}
)

// sendInSteps lets each step arrive before it sends the next. c must not consume before the last.
func sendInSteps(t *testing.T, peer net.Conn, c netpoll.Connection, data string, step int) {
	t.Helper()
	for sent := 0; sent < len(data); sent += step {
		testkit.AwaitLen(t, c, sent)
		testkit.Send(t, peer, data[sent:min(len(data), sent+step)])
	}
}

// framedPair returns a served connection whose frames and teardown go to the diary, and its peer.
func framedPair(t *testing.T, framer netpoll.Framer, opts ...netpoll.Option) (diary, netpoll.Connection, net.Conn) {
	t.Helper()
	testkit.CheckLeaks(t)
	d := newDiary()
	c, peer := testkit.ServedPair(t, testkit.Listen(t, "tcp"), d.onFrame, append(opts, netpoll.WithFramer(framer))...)
	require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
	return d, c, peer
}

func TestFramersDeliverWholeFrames(t *testing.T) {
	for name, tc := range map[string]struct {
		framer netpoll.Framer
		frame  string
	}{
		"framed Thrift": {netpoll.LengthField{Width: 4}, "\x00\x00\x00\x0e\x80\x01\x00\x01\x00\x00\x00\x01f\x00\x00\x00\x01\x00"},
		"Kafka":         {netpoll.LengthField{Width: 4}, "\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x01\xff\xff"},
		"gRPC":          {netpoll.LengthField{Offset: 1, Width: 4}, "\x00\x00\x00\x00\x03\x08\x96\x01"},
		"HTTP2":         {netpoll.LengthField{Width: 3, Adjust: 6}, "\x00\x00\x08\x06\x00\x00\x00\x00\x00pingpong"},
		"MySQL":         {netpoll.LengthField{Width: 3, Adjust: 1, LittleEndian: true}, "\x09\x00\x00\x00\x03SELECT 1"},
		"PostgreSQL":    {netpoll.LengthField{Offset: 1, Width: 4, Adjust: -4}, "Q\x00\x00\x00\x0dSELECT 1\x00"},
		"empty body":    {byteLength, "\x00"},
		"width 2":       {netpoll.LengthField{Width: 2, LittleEndian: true}, "\x02\x00ab"},
		"width 8":       {netpoll.LengthField{Width: 8}, "\x00\x00\x00\x00\x00\x00\x00\x02ab"},
		"line":          {netpoll.Delimiter{Bytes: []byte("\n")}, "line\n"},
		"empty line":    {crlf, "\r\n"},
		"HTTP head":     {netpoll.Delimiter{Bytes: []byte("\r\n\r\n")}, "GET /\r\nA: b\r\n\r\r\n\r\n"},
		"false start":   {netpoll.Delimiter{Bytes: []byte("aab")}, "abaaaab"},
	} {
		t.Run(name, func(t *testing.T) {
			d, c, peer := framedPair(t, tc.framer)
			sendInSteps(t, peer, c, tc.frame, 1)
			d.expect(t, tc.frame)

			testkit.Send(t, peer, strings.Repeat(tc.frame, 3)+tc.frame[:len(tc.frame)-1])
			require.NoError(t, peer.Close())
			d.expect(t, tc.frame, tc.frame, tc.frame, "closed")
		})
	}
}

func TestFramesStraddleBlocksAndOutgrowTheReadLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		framer netpoll.Framer
		frame  func(n int) string
	}{
		"LengthField": {netpoll.LengthField{Width: 3}, func(n int) string {
			return string([]byte{byte(n >> 16), byte(n >> 8), byte(n)}) + string(testkit.Overflow()[:n])
		}},
		"Delimiter": {crlf, func(n int) string { return strings.Repeat("\r", n) + "\r\n" }},
	} {
		t.Run(name, func(t *testing.T) {
			d, _, peer := framedPair(t, tc.framer, netpoll.WithReadBufferLimit(64<<10))
			frames := []string{tc.frame(3 << 20)}
			for i := 0; i < 1000; i++ {
				frames = append(frames, tc.frame(i*i%1021))
			}
			testkit.Send(t, peer, strings.Join(frames, ""))
			for _, frame := range frames {
				testkit.SameBytes(t, []byte(frame), []byte(testkit.Await(t, d)))
			}
		})
	}
}

func TestFrameSizeCountsDownAndTheRestComesBack(t *testing.T) {
	d := newDiary()
	c, peer := testkit.CheckedPair(t, netpoll.WithFramer(byteLength))
	require.NoError(t, c.SetOnRequest(func(_ context.Context, c netpoll.Connection) error {
		before := netpoll.FrameSize(c)
		text, err := c.Reader().ReadString(2)
		assert.Equal(t, before-2, netpoll.FrameSize(c))
		d <- text + string(rune('0'+before))
		return err
	}))
	testkit.Send(t, peer, "\x03abc\x01d")
	d.expect(t, "\x03a4", "bc2", "\x01d2")
}

func TestHandlerMayReadPastItsFrame(t *testing.T) {
	d := newDiary()
	c, peer := testkit.CheckedPair(t, netpoll.WithFramer(crlf))
	require.NoError(t, c.SetOnRequest(func(ctx context.Context, c netpoll.Connection) error {
		_ = d.onFrame(ctx, c)
		return d.onByte(ctx, c)
	}))
	testkit.Send(t, peer, "head\r\n")
	d.expect(t, "head\r\n")
	testkit.Send(t, peer, "1next\r\n2")
	d.expect(t, "1", "next\r\n", "2")
}

func TestFramingBeginsAfterWhatOnConnectRead(t *testing.T) {
	preface := netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
		assert.NoError(t, c.Reader().Skip(len("preface")))
		return ctx
	})
	d, _, peer := framedPair(t, byteLength, preface)
	testkit.Send(t, peer, "preface\x01a")
	d.expect(t, "\x01a")
}

func TestFramerIsToldWhatItHasScanned(t *testing.T) {
	var examined atomic.Int64
	d, c, peer := framedPair(t, testkit.FramerFunc(func(data []byte, scanned int) (int, error) {
		examined.Add(int64(len(data) - scanned))
		return crlf.FrameSize(data, scanned)
	}))
	frame := strings.Repeat("x", 49_999) + "\r\n"
	for i := 1; i <= 2; i++ {
		sendInSteps(t, peer, c, frame, 1000)
		d.expect(t, frame)
		assert.EqualValues(t, i*len(frame), examined.Load())
	}
}

func TestDelimiterDoesNotRescan(t *testing.T) {
	size, err := crlf.FrameSize([]byte("\r\n..\r\n"), 5)
	require.NoError(t, err)
	assert.Equal(t, 6, size, "only the delimiter that straddles the scanned part can be seen")
}

func TestBadFrameClosesAfterTheWholeOnesBeforeIt(t *testing.T) {
	errFramer := errors.New("the framer's own error")
	onBang := func(bad func() (int, error)) testkit.FramerFunc {
		return func(data []byte, _ int) (int, error) {
			if data[0] == '!' {
				return bad()
			}
			return 2, nil
		}
	}
	for name, tc := range map[string]struct {
		framer    netpoll.Framer
		good, bad string
		causes    []error // any one of them
	}{
		"past the limit":   {byteLength, "\x63" + strings.Repeat("x", 99), "\x64", []error{netpoll.ErrMessageTooLarge}},
		"no delimiter":     {crlf, strings.Repeat("x", 98) + "\r\n", strings.Repeat("x", 101), []error{netpoll.ErrMessageTooLarge}},
		"late delimiter":   {crlf, "\r\n", strings.Repeat("x", 99) + "\r\n", []error{netpoll.ErrMessageTooLarge}},
		"under the header": {netpoll.LengthField{Width: 1, Adjust: -4}, "\x04", "\x03", []error{netpoll.ErrBadFrame}},
		"overflow": {
			netpoll.LengthField{Width: 8}, strings.Repeat("\x00", 8), strings.Repeat("\xff", 8),
			[]error{netpoll.ErrBadFrame, netpoll.ErrMessageTooLarge},
		},
		"negative size": {onBang(func() (int, error) { return -1, nil }), "ok", "!", []error{netpoll.ErrBadFrame}},
		"error":         {onBang(func() (int, error) { return 0, errFramer }), "ok", "!", []error{errFramer}},
		"panic":         {onBang(func() (int, error) { panic("the framer's bug") }), "ok", "!", []error{netpoll.ErrPanic}},
	} {
		t.Run(name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			d, c, peer := framedPair(t, tc.framer, netpoll.WithMaxMessageSize(100))
			testkit.Send(t, peer, tc.good+tc.good+tc.bad)
			d.expect(t, tc.good, tc.good, "closed")
			testkit.ExpectClosed(t, peer)

			cause := netpoll.CloseCause(c)
			assert.True(t, slices.ContainsFunc(tc.causes, func(want error) bool { return errors.Is(cause, want) }), "cause: %v", cause)
			if name == "panic" {
				logs.Await(t, "the framer's bug")
			}
		})
	}
}

func TestLongestFrameUnderNoLimitEndsWithItsPeer(t *testing.T) {
	d, _, peer := framedPair(t, netpoll.LengthField{Width: 8}, netpoll.WithMaxMessageSize(math.MaxInt))
	empty := strings.Repeat("\x00", 8)
	testkit.Send(t, peer, binary.BigEndian.AppendUint64([]byte(empty), math.MaxInt-8))
	require.NoError(t, peer.Close())
	d.expect(t, empty, "closed")
}

func TestInvalidFramerIsRefused(t *testing.T) {
	testkit.CheckLeaks(t)
	address := testkit.ListenNet(t, "tcp").Addr().String()
	for _, framer := range []netpoll.Framer{
		netpoll.LengthField{},
		netpoll.LengthField{Width: -1},
		netpoll.LengthField{Width: 5},
		&netpoll.LengthField{Width: 9},
		netpoll.LengthField{Width: 4, Offset: -1},
		netpoll.LengthField{Width: 4, Offset: math.MaxInt},
		netpoll.Delimiter{},
	} {
		_, err := netpoll.NewEventLoop(testkit.Echo, netpoll.WithFramer(framer))
		assert.Error(t, err, "%+v", framer)
		_, err = netpoll.Dial(testkit.Context(t), "tcp", address, netpoll.WithFramer(framer))
		assert.Error(t, err, "%+v", framer)
	}
}

func TestReadTimeoutBoundsABegunFrame(t *testing.T) {
	const timeout = 100 * time.Millisecond
	for name, rest := range map[string]string{"silence": "", "trickle": "x"} {
		t.Run(name, func(t *testing.T) {
			d, c, peer := framedPair(t, crlf, netpoll.WithReadTimeout(timeout))
			testkit.Send(t, peer, "whole\r\n")
			d.expect(t, "whole\r\n")
			time.Sleep(timeout + testkit.Moment)
			require.True(t, c.IsActive(), "the time between frames is not bounded")

			start := time.Now()
			testkit.Send(t, peer, "begun")
			testkit.Eventually(t, func() bool {
				_, _ = peer.Write([]byte(rest))
				return len(d) > 0
			}, "the slow frame to close its connection")
			d.expect(t, "closed")
			assert.GreaterOrEqual(t, time.Since(start), timeout)
			assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrReadTimeout)
		})
	}
}

// awaitIdleGoroutines waits until the connections opened since before hold no
// goroutine, or on the portable backend one each.
func awaitIdleGoroutines(t *testing.T, before, connections int) {
	t.Helper()
	allowed := before + 3 // Serve may not have started its own yet
	if testkit.Portable {
		allowed += connections
	}
	testkit.Eventually(t, func() bool { return testkit.Goroutines() <= allowed }, "goroutines to end")
}

func TestHalfFramesHoldNoGoroutineAndLittleMemory(t *testing.T) {
	const clients = 100
	testkit.CheckLeaks(t)
	d, accepted := newDiary(), make(chan netpoll.Connection, 1)
	server := testkit.Serve(t, d.onFrame, netpoll.WithFramer(netpoll.LengthField{Width: 4}), netpoll.WithReadTimeout(time.Hour),
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context { accepted <- c; return nil }))
	goroutines, memory := testkit.Goroutines(), netpoll.ReadStats().BufferBytes
	for i := 0; i < clients; i++ {
		testkit.Send(t, testkit.DialNet(t, server.Addr), "\x02\x00\x00\x00"+strings.Repeat("x", 508)) // claims 32 MiB
		testkit.AwaitLen(t, testkit.Await(t, accepted), 512)
	}
	awaitIdleGoroutines(t, goroutines, clients)
	assert.Less(t, netpoll.ReadStats().BufferBytes-memory, int64(clients*16<<10))
	assert.Empty(t, d)
}

func FuzzLengthField(f *testing.F) {
	f.Add([]byte("Q\x00\x00\x00\x0d"), uint8(1), uint8(3), -4, false)
	f.Add([]byte("\x09\x00\x00"), uint8(0), uint8(2), 1, true)
	f.Add([]byte("\x00"), uint8(0), uint8(0), math.MinInt, false)
	f.Add([]byte("\x01"), uint8(0), uint8(0), math.MaxInt, false)
	f.Add(bytes.Repeat([]byte{0xff}, 8), uint8(0), uint8(4), 2, false)
	f.Add(bytes.Repeat([]byte{0xff}, 4), uint8(0), uint8(3), 0, false)
	f.Fuzz(func(t *testing.T, data []byte, offset, width uint8, adjust int, littleEndian bool) {
		framer := netpoll.LengthField{Offset: int(offset), Width: []int{1, 2, 3, 4, 8}[width%5], Adjust: adjust, LittleEndian: littleEndian}
		if _, err := netpoll.NewEventLoop(nil, netpoll.WithFramer(framer)); err != nil {
			require.Greater(t, math.Abs(float64(adjust)), 1e6, "only an absurd Adjust may be refused: %v", err)
			return
		}
		size, err := framer.FrameSize(data, 0)
		header := framer.Offset + framer.Width
		if len(data) < header {
			require.NoError(t, err)
			require.Zero(t, size)
			return
		}

		field := bytes.Clone(data[framer.Offset:header])
		if littleEndian {
			slices.Reverse(field)
		}
		want := new(big.Int).SetBytes(field)
		want.Add(want, big.NewInt(int64(header))).Add(want, big.NewInt(int64(adjust)))
		switch {
		case want.Cmp(big.NewInt(int64(header))) < 0:
			require.Error(t, err)
		case want.Cmp(big.NewInt(1<<30)) > 0: // refused here, or left to the message limit
			require.True(t, err != nil || size > 1<<30, "size %d for %v", size, want)
		default:
			require.NoError(t, err)
			require.EqualValues(t, want.Int64(), size)
		}
	})
}

func FuzzDelimiter(f *testing.F) {
	f.Add([]byte("a\r\r\nb\r\n"), []byte("\r\n"), uint8(0))
	f.Add([]byte("abaaaab"), []byte("aab"), uint8(2))
	f.Add([]byte("none"), []byte("longer than the data"), uint8(1))
	f.Fuzz(func(t *testing.T, data, delimiter []byte, step uint8) {
		if len(delimiter) == 0 {
			return
		}
		for scanned := 0; scanned < len(data); scanned += int(step) + 1 {
			arrived := data[:min(len(data), scanned+int(step)+1)]
			size, err := netpoll.Delimiter{Bytes: delimiter}.FrameSize(arrived, scanned)
			require.NoError(t, err)
			if at := bytes.Index(arrived, delimiter); at >= 0 {
				require.Equal(t, at+len(delimiter), size)
				return
			}
			require.Zero(t, size)
		}
	})
}
