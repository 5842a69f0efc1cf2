package main

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func confirmed(command, channel string, count int) string {
	return "*3\r\n" + bulk(command) + bulk(channel) + fmt.Sprintf(":%d\r\n", count)
}

func exchange(t *testing.T, c net.Conn, command, reply string) {
	t.Helper()
	testkit.Send(t, c, command)
	testkit.Expect(t, c, reply)
}

// serve runs the server in the test's own process.
func serve(t *testing.T) (*server, net.Addr) {
	testkit.CheckLeaks(t)
	srv := newServer()
	loop, err := srv.newEventLoop()
	require.NoError(t, err)
	ln := testkit.Listen(t, "tcp")
	served := testkit.Go(func() error { return loop.Serve(ln) })
	t.Cleanup(func() {
		require.NoError(t, testkit.Await(t, testkit.GoShutdown(t, loop)))
		require.NoError(t, testkit.Await(t, served))
	})
	return srv, ln.Addr()
}

func TestPublishReachesSubscribers(t *testing.T) {
	_, addr := serve(t)
	alice, bob, publisher := testkit.DialNet(t, addr), testkit.DialNet(t, addr), testkit.DialNet(t, addr)
	exchange(t, publisher, "PUBLISH a unheard\r\nUNSUBSCRIBE\r\n", ":0\r\n*3\r\n"+bulk("unsubscribe")+"$-1\r\n:0\r\n")
	exchange(t, alice, "PING\r\nSUBSCRIBE a b a\r\n",
		"+PONG\r\n"+confirmed("subscribe", "a", 1)+confirmed("subscribe", "b", 2)+confirmed("subscribe", "a", 2))
	exchange(t, bob, "SUBSCRIBE a\r\n", confirmed("subscribe", "a", 1))

	exchange(t, publisher, array("PUBLISH", "a", "one\r\n")+"PUBLISH b two\r\nPUBLISH a three\r\n", ":2\r\n:1\r\n:2\r\n")
	testkit.Expect(t, alice, array("message", "a", "one\r\n")+array("message", "b", "two")+array("message", "a", "three"))
	testkit.Expect(t, bob, array("message", "a", "one\r\n")+array("message", "a", "three"))

	exchange(t, alice, "PING\r\nPING hi\r\nGET k\r\n", array("pong", "")+array("pong", "hi")+
		"-ERR only SUBSCRIBE, UNSUBSCRIBE and PING are allowed while subscribed\r\n")
	exchange(t, alice, "UNSUBSCRIBE a other\r\n", confirmed("unsubscribe", "a", 1)+confirmed("unsubscribe", "other", 1))
	exchange(t, publisher, "PUBLISH a four\r\n", ":1\r\n")
	exchange(t, alice, "UNSUBSCRIBE\r\nPING\r\n", confirmed("unsubscribe", "b", 0)+"+PONG\r\n")
}

func TestMessagesComeOnlyBetweenTheConfirmations(t *testing.T) {
	srv, addr := serve(t)
	c := testkit.DialNet(t, addr)
	r, message := bufio.NewReader(c), array("message", "a", "x")
	for i := 0; i < 100; i++ {
		published := testkit.Go(func() error {
			for i := 0; i < 200; i++ {
				srv.broker.publish([]byte("a"), []byte("x"))
			}
			return nil
		})
		testkit.Send(t, c, "SUBSCRIBE a\r\nUNSUBSCRIBE a\r\n")
		testkit.Expect(t, r, confirmed("subscribe", "a", 1))
		for next, _ := r.Peek(len(message)); string(next) == message; next, _ = r.Peek(len(message)) {
			testkit.Expect(t, r, message)
		}
		testkit.Expect(t, r, confirmed("unsubscribe", "a", 0))
		require.NoError(t, testkit.Await(t, published))
	}
}

func TestEmptyChannelsAreForgotten(t *testing.T) {
	srv, addr := serve(t)
	channels := func() int {
		srv.broker.mu.Lock()
		defer srv.broker.mu.Unlock()
		return len(srv.broker.channels)
	}
	alice, bob := testkit.DialNet(t, addr), testkit.DialNet(t, addr)
	exchange(t, alice, "PUBLISH z x\r\nSUBSCRIBE a b c\r\n",
		":0\r\n"+confirmed("subscribe", "a", 1)+confirmed("subscribe", "b", 2)+confirmed("subscribe", "c", 3))
	exchange(t, bob, "SUBSCRIBE a\r\n", confirmed("subscribe", "a", 1))
	require.Equal(t, 3, channels())
	exchange(t, alice, "UNSUBSCRIBE c\r\n", confirmed("unsubscribe", "c", 2))
	require.Equal(t, 2, channels())
	require.NoError(t, alice.Close())
	testkit.Eventually(t, func() bool { return channels() == 1 }, "only bob's channel to remain")
	require.NoError(t, bob.Close())
	testkit.Eventually(t, func() bool { return channels() == 0 }, "no channel to remain")
}

func TestRedisCLI(t *testing.T) {
	if _, err := exec.LookPath("redis-cli"); err != nil {
		t.Skip(err)
	}
	host, port, err := net.SplitHostPort(program.Start(t).Addr.String())
	require.NoError(t, err)
	cli := func(command string) *exec.Cmd {
		return exec.CommandContext(testkit.Context(t), "redis-cli", strings.Fields("-h "+host+" -p "+port+" "+command)...)
	}
	subscriber := cli("subscribe news")
	heard, err := subscriber.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, subscriber.Start())
	defer func() { _, _ = subscriber.Process.Kill(), subscriber.Wait() }() // it never ends by itself
	testkit.Expect(t, heard, "subscribe\nnews\n1\n")

	count, err := cli("publish news hello").Output()
	require.NoError(t, err)
	require.Equal(t, "1\n", string(count))
	testkit.Expect(t, heard, "message\nnews\nhello\n")
}
