package main

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

// connect opens a tunnel through a new proxy, and returns its two ends.
func connect(t *testing.T) (proxy *program.Server, client, backend net.Conn) {
	ln := testkit.ListenNet(t, "tcp")
	proxy = program.Start(t, "-to", ln.Addr().String())
	client = testkit.DialNet(t, proxy.Addr)
	backend = testkit.Accept(t, ln)
	require.NoError(t, backend.SetDeadline(time.Now().Add(testkit.Hang)))
	return proxy, client, backend
}

// finish checks that data and then its end get from one side to the other.
func finish(t *testing.T, from, to net.Conn, data []byte) {
	received := testkit.Go(func() []byte {
		all, err := io.ReadAll(to)
		if err != nil {
			t.Error(err)
		}
		return all
	})
	testkit.Send(t, from, data)
	testkit.CloseWrite(t, from)
	testkit.SameBytes(t, data, testkit.Await(t, received))
}

func TestHalfClose(t *testing.T) {
	data := testkit.Pattern(4 << 20)
	t.Run("client first", func(t *testing.T) {
		_, client, backend := connect(t)
		finish(t, client, backend, data)
		finish(t, backend, client, data)
	})
	t.Run("backend first", func(t *testing.T) {
		_, client, backend := connect(t)
		finish(t, backend, client, data)
		finish(t, client, backend, data)
	})
}

func TestStalledBackendStopsTheClient(t *testing.T) {
	_, client, backend := connect(t)
	chunk, sent := make([]byte, 64<<10), int64(0)
	var err error
	for err == nil {
		require.Less(t, sent, int64(256<<20), "more than any socket buffers hold")
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(5*testkit.Moment)))
		var n int
		n, err = client.Write(chunk)
		sent += int64(n)
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	testkit.CloseWrite(t, client)
	received, err := io.Copy(io.Discard, backend)
	require.NoError(t, err)
	require.GreaterOrEqual(t, received, sent) // Windows may send more than a timed-out write reports
}

func TestResetEndsTheTunnel(t *testing.T) {
	_, client, backend := connect(t)
	testkit.Reset(t, backend)
	testkit.ExpectClosed(t, client)
}

func TestUnreachableBackendClosesTheClient(t *testing.T) {
	proxy := program.Start(t, "-to", "127.0.0.1:99999")
	testkit.ExpectClosed(t, testkit.DialNet(t, proxy.Addr))
}

func TestInterruptEndsOpenTunnels(t *testing.T) {
	proxy, client, backend := connect(t)
	proxy.Interrupt(t)
	testkit.ExpectClosed(t, client)
	testkit.ExpectClosed(t, backend)
	proxy.Wait(t)
}
