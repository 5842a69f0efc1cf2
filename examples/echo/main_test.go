package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

func TestEchoesAnySize(t *testing.T) {
	c := testkit.DialNet(t, program.Start(t).Addr)
	for _, size := range []int{1, 4097, 8 << 20} {
		testkit.RoundTrip(t, c, testkit.Pattern(size))
	}
}

func TestAnswersAHalfClosedClient(t *testing.T) {
	c := testkit.DialNet(t, program.Start(t).Addr)
	testkit.Send(t, c, "last words")
	testkit.CloseWrite(t, c)
	reply, err := io.ReadAll(c)
	require.NoError(t, err)
	require.Equal(t, "last words", string(reply))
}

func TestInterruptClosesIdleClients(t *testing.T) {
	server := program.Start(t)
	c := testkit.DialNet(t, server.Addr)
	testkit.RoundTrip(t, c, "hello")
	server.Interrupt(t)
	testkit.ExpectClosed(t, c)
	server.Wait(t)
}

func TestBadAddressFails(t *testing.T) {
	output, err := program.Command(t, "-addr", "no port").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "missing port")
}
