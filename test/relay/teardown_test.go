package relay

import (
	"io"
	"net"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// flood writes until that fails, and delivers the error.
func flood(w io.Writer, data []byte) <-chan error {
	return testkit.Go(func() (err error) {
		for err == nil {
			_, err = w.Write(data)
		}
		return err
	})
}

// The second Close often comes while bytes are on their way between the two, and the relay has yet to end.
func TestClosingBothSidesOfABusyPairIsNoCleanEnd(t *testing.T) {
	testkit.CheckLeaks(t)
	for i := 0; i < 100 && !t.Failed(); i++ {
		t.Run("", func(t *testing.T) {
			p := join(t, dialled(t), dialled(t))
			sent := flood(p.a.peer, chunk)
			testkit.Expect(t, p.b.peer, chunk)
			received := testkit.Go(func() error { _, err := io.Copy(io.Discard, p.b.peer); return err })
			require.NoError(t, p.a.c.Close())
			require.NoError(t, p.b.c.Close())
			require.Error(t, testkit.Await(t, received), "a clean end")
			require.ErrorIs(t, p.result(t), net.ErrClosed)
			require.Error(t, testkit.Await(t, sent))
		})
	}
}

// A splice that meets the reset midway does not report it.
func TestResetAmidBulkOutputIsNoHalfClose(t *testing.T) {
	if runtime.GOOS != "linux" || testkit.Portable {
		t.Skip("nothing is spliced")
	}
	testkit.CheckLeaks(t)
	data := make([]byte, 4<<20)
	for i := 0; i < 30 && !t.Failed(); i++ {
		t.Run("", func(t *testing.T) {
			p := join(t, dialled(t), dialled(t))
			sent := flood(p.b.peer, data)
			buf := make([]byte, 1<<20)
			for j := 0; j < 8; j++ {
				_, err := io.ReadFull(p.a.peer, buf)
				require.NoError(t, err)
			}
			testkit.Reset(t, p.a.tcp)
			require.ErrorIs(t, p.result(t), syscall.ECONNRESET, "EPIPE would mean that a FIN was passed on first")
			require.Error(t, testkit.Await(t, sent))
		})
	}
}

func TestAbortAllEndsBothSides(t *testing.T) {
	testkit.CheckLeaks(t)
	for name, before := range map[string]func(t *testing.T, p pair){
		"of a pair that is open": func(*testing.T, pair) {},
		"of a pair that is still delivering": func(t *testing.T, p pair) {
			require.NoError(t, p.a.c.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			p, s := inOnConnect(t, dialled(t))
			testkit.ShrinkSendBuffer(p.b.c)
			require.NoError(t, netpoll.Send(p.b.c, testkit.Overflow()))
			before(t, p)
			require.NoError(t, netpoll.AbortAll(s))
			require.Zero(t, netpoll.Unsent(p.b.c), "Shutdown would wait for this")
			require.NoError(t, s.Shutdown(testkit.Context(t)))
			require.Error(t, p.result(t))
		})
	}
}

func TestHoldDoesNotOutlastThePeers(t *testing.T) {
	testkit.CheckLeaks(t)
	p := join(t, served(t), dialled(t))
	defer netpoll.Hold(p.a.c)()
	p.finish(t)

	p = join(t, served(t), dialled(t))
	defer netpoll.Hold(p.a.c)()
	testkit.Reset(t, p.a.tcp)
	expectReset(t, p.b.peer, nil)
	require.Error(t, p.result(t))
}
