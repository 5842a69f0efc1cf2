package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

var (
	lineFrames  = netpoll.Delimiter{Bytes: []byte("\n")}
	shortFrames = netpoll.LengthField{Width: 1}
)

// bracket is a handler that sends back the frame, or with no frame all that is buffered, between brackets.
func bracket(_ context.Context, c netpoll.Connection) error {
	format, n := "[%s]", netpoll.FrameSize(c)
	if n == 0 {
		format, n = "<%s>", c.Reader().Len()
	}
	text, err := c.Reader().ReadString(n)
	if err == nil {
		_, err = fmt.Fprintf(c, format, text)
	}
	return err
}

func TestSetFramerTakesEffectFromTheNextFrame(t *testing.T) {
	testkit.CheckLeaks(t)
	stages := map[string]netpoll.Framer{"binary\n": shortFrames, "\x04text": lineFrames, "raw\n": nil}
	s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		frame, _ := c.Reader().Peek(netpoll.FrameSize(c))
		if next, ok := stages[string(frame)]; ok {
			assert.NoError(t, netpoll.SetFramer(c, next))
		}
		return bracket(ctx, c)
	}, testkit.ByLine)

	const script = "a\nbinary\n\x02\n\n\x04textb\nraw\n!"
	for split := range script { // and each connection starts with the loop's Framer
		peer := testkit.DialNet(t, s.Addr)
		testkit.Send(t, peer, script[:split])
		testkit.Send(t, peer, script[split:])
		testkit.Expect(t, peer, "[a\n][binary\n][\x02\n\n][\x04text][b\n][raw\n]<!>")
	}
}

func TestSetFramerLeavesABegunFrameWhole(t *testing.T) {
	for want, next := range map[string]netpoll.Framer{"[ail\n][\x01x]": shortFrames, "[ail\n]<\x01x>": nil} {
		next := next
		conn, peer := pipePair(t)
		mustAdopt(t, conn, testkit.ByLine, netpoll.WithInput([]byte("tail\n\x01x")),
			netpoll.WithOnRequest(func(_ context.Context, c netpoll.Connection) error {
				return errors.Join(c.Reader().Skip(1), netpoll.SetFramer(c, next), c.SetOnRequest(bracket))
			}))
		testkit.Expect(t, peer, want)
	}
}

func TestSetFramerAfterALookAtTheInput(t *testing.T) {
	for name, first := range map[string]netpoll.Framer{"with no Framer": nil, "with a Framer": lineFrames} {
		first := first
		t.Run(name, func(t *testing.T) {
			chosen := false
			_, peer := testkit.CheckedPair(t, netpoll.WithFramer(first), netpoll.WithOnRequest(func(ctx context.Context, c netpoll.Connection) error {
				if chosen {
					return bracket(ctx, c)
				}
				chosen = true
				return netpoll.SetFramer(c, shortFrames)
			}))
			testkit.Send(t, peer, "\x02\na\x01b")
			testkit.Expect(t, peer, "[\x02\na][\x01b]")
		})
	}
}

func TestSetFramerFromEachPlace(t *testing.T) {
	set := func(c netpoll.Connection) {
		assert.NoError(t, netpoll.SetFramer(struct{ netpoll.Connection }{c}, lineFrames))
	}
	for name, option := range map[string]netpoll.Option{
		"OnPrepare": netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context { set(c); return nil }),
		"OnConnect": netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context { set(c); return ctx }),
	} {
		option := option
		t.Run(name, func(t *testing.T) {
			_, peer := testkit.CheckedPair(t, option, netpoll.WithOnRequest(bracket))
			testkit.Send(t, peer, "a\nb\n")
			testkit.Expect(t, peer, "[a\n][b\n]")
		})
	}
	t.Run("another goroutine, with a frame half there", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t, netpoll.WithFramer(shortFrames), netpoll.WithOnRequest(bracket))
		testkit.Send(t, peer, "a\nb") // 97 bytes are announced
		testkit.AwaitLen(t, c, 3)
		set(c)
		testkit.Expect(t, peer, "[a\n]")
		require.NoError(t, netpoll.SetFramer(c, nil))
		testkit.Expect(t, peer, "<b>")
	})
}

func TestSetFramerCannotSpin(t *testing.T) {
	var calls atomic.Int64
	closed := make(chan struct{})
	c, peer := testkit.CheckedPair(t, netpoll.WithOnRequest(func(_ context.Context, c netpoll.Connection) error {
		calls.Add(1)
		return netpoll.SetFramer(c, lineFrames)
	}))
	require.NoError(t, c.AddCloseCallback(func(netpoll.Connection) error { close(closed); return nil }))
	sendAndHangUp(t, peer, []byte("\n"))
	testkit.Await(t, closed)
	assert.Less(t, calls.Load(), int64(20))
}

func TestLimitsHoldAfterSetFramer(t *testing.T) {
	refuse := testkit.FramerFunc(func([]byte, int) (int, error) { return 0, errors.New("no such frame") })
	for name, tc := range map[string]struct {
		framer netpoll.Framer
		sent   string
		option netpoll.Option
		cause  error
	}{
		"a length":    {shortFrames, "\xff", netpoll.WithMaxMessageSize(64), netpoll.ErrMessageTooLarge},
		"a search":    {lineFrames, strings.Repeat("x", 64), netpoll.WithMaxMessageSize(64), netpoll.ErrMessageTooLarge},
		"no Framer":   {nil, strings.Repeat("x", 64), netpoll.WithMaxMessageSize(64), netpoll.ErrMessageTooLarge},
		"the timeout": {shortFrames, "\x09", netpoll.WithReadTimeout(testkit.Briefly), netpoll.ErrReadTimeout},
		"a bad frame": {refuse, "x", netpoll.Option{}, netpoll.ErrBadFrame},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			s := testkit.ServeWatched(t, testkit.ConsumeNothing, tc.option)
			c, peer := s.Connect(t)
			require.NoError(t, netpoll.SetFramer(c, tc.framer))
			testkit.Send(t, peer, tc.sent)
			assert.ErrorIs(t, testkit.Await(t, s.Causes), tc.cause)
		})
	}
}

func TestSetFramerDoesNotExtendAFramesTime(t *testing.T) {
	c, peer := testkit.CheckedPair(t, netpoll.WithOnRequest(bracket), testkit.ByLine, netpoll.WithReadTimeout(testkit.Moment))
	testkit.Send(t, peer, "never ends")
	testkit.Eventually(t, func() bool { return netpoll.SetFramer(c, lineFrames) != nil }, "the frame to run out of time")
	assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrReadTimeout)
}

func TestRemovingTheFramerEndsTheFramesTime(t *testing.T) {
	testkit.CheckLeaks(t)
	measured := make(chan struct{}, 1)
	s := testkit.ServeWatched(t, testkit.ConsumeNothing, netpoll.WithFramer(testkit.FramerFunc(func([]byte, int) (int, error) {
		measured <- struct{}{}
		return 100, nil
	})))
	c, peer := s.Connect(t)
	testkit.Send(t, peer, "x")
	testkit.Await(t, measured)
	require.NoError(t, netpoll.SetFramer(c, nil))
	require.NoError(t, s.Shutdown(testkit.Context(t)), "Shutdown waits for a begun frame, and there is none")
}

func TestSetFramerSaysWhyItCannot(t *testing.T) {
	c, peer := testkit.CheckedPair(t, testkit.ByLine, netpoll.WithOnRequest(bracket))
	assert.ErrorContains(t, netpoll.SetFramer(c, netpoll.LengthField{Width: 5}), "Width is 5")
	assert.ErrorContains(t, netpoll.SetFramer(c, &netpoll.Delimiter{}), "Bytes is empty")
	testkit.Send(t, peer, "as before\n")
	testkit.Expect(t, peer, "[as before\n]")

	assert.ErrorIs(t, netpoll.SetFramer(struct{ netpoll.Connection }{}, lineFrames), netpoll.ErrUnsupported)
	require.NoError(t, c.Close())
	assert.ErrorIs(t, netpoll.SetFramer(c, lineFrames), net.ErrClosed)
}
