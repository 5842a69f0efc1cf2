package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

func TestReportsRoundTrips(t *testing.T) {
	addr := testkit.Serve(t, testkit.Echo).Addr.String()
	output, err := program.Command(t, "-addr", addr, "-conns", "3", "-time", "0").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "3 round trips of 1024 bytes on 3 connections")
}

func TestFailsOnAWrongReply(t *testing.T) {
	addr := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
		data, err := c.Reader().ReadBinary(c.Reader().Len())
		if err == nil {
			data[len(data)-1]++
			_, err = c.Write(data)
		}
		return err
	}).Addr.String()
	output, err := program.Command(t, "-addr", addr, "-conns", "1").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "the reply differs")
}
