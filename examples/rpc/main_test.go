package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

func connect(t *testing.T, addr net.Addr) *client {
	c, err := dial(addr.String())
	require.NoError(t, err)
	t.Cleanup(c.close)
	return c
}

func TestCommandLine(t *testing.T) {
	addr := program.Start(t).Addr.String()
	output, err := program.Command(t, "-addr", addr, "-timeout", testkit.Hang.String(),
		"upper:hello", "sleep:1ms", "sleep:1h", "other:").CombinedOutput()
	require.Error(t, err)
	for _, line := range []string{"upper:hello: HELLO", "sleep:1ms: slept", "sleep:1h: want a duration", `no method "other"`} {
		require.Contains(t, string(output), line)
	}
}

func TestStuckCallDelaysNoOther(t *testing.T) {
	testkit.CheckLeaks(t)
	begun, release := make(chan struct{}), make(chan struct{})
	s := server{"upper": upper, "hold": func(arg string) (string, error) {
		begun <- struct{}{}
		<-release
		return arg, nil
	}}
	loop, err := s.newEventLoop()
	require.NoError(t, err)
	ln := testkit.Listen(t, "tcp")
	served := testkit.Go(func() error { return loop.Serve(ln) })
	c, ctx := connect(t, ln.Addr()), testkit.Context(t)

	held := testkit.Go(func() string {
		result, _ := c.call(ctx, "hold:first")
		return result
	})
	testkit.Await(t, begun)
	brief, cancel := context.WithTimeout(ctx, testkit.Moment)
	defer cancel()
	_, err = c.call(brief, "hold:second")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	testkit.Await(t, begun)

	result, err := c.call(ctx, "upper:"+strings.Repeat("x", maxText/2))
	require.NoError(t, err)
	require.Equal(t, strings.Repeat("X", maxText/2), result)
	close(release)
	require.Equal(t, "first", testkit.Await(t, held))

	require.NoError(t, loop.Shutdown(ctx))
	require.NoError(t, testkit.Await(t, served))
	_, err = c.call(ctx, "upper:late")
	require.ErrorContains(t, err, "connection closed")
}

// repliesToEnd reads until the server closes c, and returns the texts by id.
func repliesToEnd(t *testing.T, c net.Conn) map[uint64]string {
	all, err := io.ReadAll(c)
	require.NoError(t, err)
	texts := map[uint64]string{}
	for r := netpoll.NewReader(bytes.NewReader(all)); ; {
		reply, err := readMessage(r)
		if err != nil {
			return texts
		}
		texts[reply.id] = reply.text
	}
}

func TestHalfClosedClientGetsEveryReply(t *testing.T) {
	addr := program.Start(t).Addr
	for _, count := range []uint64{1, 2, 3 * maxCalls} {
		c, want := testkit.DialNet(t, addr), map[uint64]string{}
		for id := uint64(0); id < count; id++ {
			testkit.Send(t, c, message{id: id, text: "sleep:20ms"}.encode())
			want[id] = "slept"
		}
		testkit.CloseWrite(t, c)
		require.Equal(t, want, repliesToEnd(t, c))
	}
}

func TestClientThatDoesNotReadIsSlowedDown(t *testing.T) {
	const size = 64 << 10
	testkit.CheckLeaks(t)
	var answered atomic.Int64
	text := strings.Repeat("x", size)
	loop, err := server{"get": func(string) (string, error) { answered.Add(1); return text, nil }}.newEventLoop()
	require.NoError(t, err)
	ln := testkit.Listen(t, "tcp")
	served := testkit.Go(func() error { return loop.Serve(ln) })

	const most = maxCalls + (maxBacklog+testkit.PastKernelBuffers)/size
	c, requests := testkit.DialNet(t, ln.Addr()), []byte(nil)
	for id := uint64(0); id <= most; id++ {
		requests = append(requests, message{id: id, text: "get:"}.encode()...)
	}
	testkit.Send(t, c, requests)
	testkit.CloseWrite(t, c)
	testkit.Eventually(t, func() bool { return answered.Load() > maxCalls }, "the first calls")
	time.Sleep(testkit.Moment)
	require.LessOrEqual(t, answered.Load(), int64(most))

	replies := repliesToEnd(t, c)
	require.Len(t, replies, most+1)
	for id, reply := range replies {
		require.True(t, reply == text, "reply %d differs", id)
	}
	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	require.NoError(t, testkit.Await(t, served))
}

func TestInterruptFinishesCalls(t *testing.T) {
	server := program.Start(t)
	c := testkit.DialNet(t, server.Addr)
	testkit.Send(t, c, message{id: 1, text: "sleep:300ms"}.encode())
	testkit.Send(t, c, message{id: 2, text: "upper:x"}.encode())
	first, err := readMessage(netpoll.NewReader(io.LimitReader(c, headerSize+1)))
	if err != nil || first.id != 2 {
		t.Skip("the machine is too slow to catch the first call running")
	}
	server.Interrupt(t)
	require.Equal(t, map[uint64]string{1: "slept"}, repliesToEnd(t, c))
	server.Wait(t)
}

func TestOversizedRequestIsRefused(t *testing.T) {
	addr := program.Start(t).Addr
	_, err := connect(t, addr).call(testkit.Context(t), strings.Repeat("x", maxText+1))
	require.ErrorIs(t, err, errTooLarge)

	c := testkit.DialNet(t, addr)
	testkit.Send(t, c, "\x7f\x00\x00\x00")
	testkit.ExpectClosed(t, c)
}
