package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

func bulk(s string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(s), s) }

func array(words ...string) string {
	s := fmt.Sprintf("*%d\r\n", len(words))
	for _, word := range words {
		s += bulk(word)
	}
	return s
}

func TestCommands(t *testing.T) {
	const (
		unknown    = "-ERR unknown command, or wrong number of arguments\r\n"
		notInteger = "-ERR value is not an integer or out of range\r\n"
	)
	large := string(testkit.Pattern(3 << 20))
	c := testkit.DialNet(t, program.Start(t).Addr)
	for _, step := range []struct{ command, reply string }{
		{"PING\r\n", "+PONG\r\n"},
		{"\r\n*0\r\n  pInG  hi\n", bulk("hi")},
		{array("GET", "k"), "$-1\r\n"},
		{array("SET", "k", "a\r\nb"), "+OK\r\n"},
		{"get k\r\n", bulk("a\r\nb")},
		{array("INCR", "k"), notInteger},
		{"INCR n\r\nINCR n\r\n", ":1\r\n:2\r\n"},
		{"SET n 9223372036854775807\r\nINCR n\r\n", "+OK\r\n" + notInteger},
		{array("DEL", "k", "n", "k", "x", "y"), ":2\r\n"},
		{array("SET", "", "") + array("GET", ""), "+OK\r\n" + bulk("")},
		{array("SET", "k", large) + array("GET", "k"), "+OK\r\n" + bulk(large)},
		{array("GET"), unknown},
		{array("FLUSHALL"), unknown},
	} {
		testkit.Send(t, c, step.command)
		testkit.Expect(t, c, step.reply)
	}
}

func TestLongPipelineIsAnsweredInOrder(t *testing.T) {
	const commands = 50_000
	c := testkit.DialNet(t, program.Start(t).Addr)
	sent := testkit.Go(func() error {
		_, err := io.WriteString(c, strings.Repeat(array("INCR", "n"), commands))
		return err
	})
	var replies strings.Builder
	for i := 1; i <= commands; i++ {
		fmt.Fprintf(&replies, ":%d\r\n", i)
	}
	testkit.Expect(t, c, replies.String())
	require.NoError(t, testkit.Await(t, sent))
}

func TestPartialCommandHoldsNoReplyBack(t *testing.T) {
	c := testkit.DialNet(t, program.Start(t).Addr)
	command := array("PING", "hello")
	for cut := range command {
		testkit.Send(t, c, "PING\r\n"+command[:cut])
		testkit.Expect(t, c, "+PONG\r\n")
		testkit.Send(t, c, command[cut:])
		testkit.Expect(t, c, bulk("hello"))
	}
}

func TestBadCommandClosesItsConnection(t *testing.T) {
	addr := program.Start(t).Addr
	for _, bad := range []string{
		"*x\r\n", "*-1\r\n", "*\r\n", "*1025\r\n", "*1\r\n:1\r\n", "*1\r\n$1\r\nab\r\n",
		"*1\r\n$99999999\r\n", "*1\r\n$0000000000", strings.Repeat("x", maxInline),
	} {
		c := testkit.DialNet(t, addr)
		testkit.Send(t, c, "PING\r\n"+bad)
		testkit.Expect(t, c, "+PONG\r\n")
		testkit.ExpectClosed(t, c)
	}
}
