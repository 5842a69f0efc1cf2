package test

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestIsHealthyForReuseAsksTheKernel(t *testing.T) {
	testkit.CheckLeaks(t)
	assert.False(t, (*netpoll.TCPConnection)(nil).IsHealthyForReuse(time.Second))
	for name, spoil := range map[string]func(c, peer net.Conn){
		"input": func(_, peer net.Conn) { testkit.Send(t, peer, "x") },
		"FIN":   func(_, peer net.Conn) { testkit.CloseWrite(t, peer) },
		"reset": func(_, peer net.Conn) { testkit.Reset(t, peer) },
		"Close": func(c, _ net.Conn) { _ = c.Close() },
	} {
		c, peer := testkit.Pair(t, "tcp")
		healthy := c.(*netpoll.TCPConnection).IsHealthyForReuse
		assert.True(t, healthy(testkit.Hang))
		assert.False(t, healthy(0))
		spoil(c, peer)
		testkit.Eventually(t, func() bool { return !healthy(testkit.Hang) }, name)
		if name == "input" {
			testkit.Expect(t, c, "x")
			assert.True(t, healthy(testkit.Hang))
		}
	}
}

func TestListenerFdIsTheListeningSocket(t *testing.T) {
	testkit.CheckLeaks(t)
	original := testkit.ListenNet(t, "tcp")
	ln, err := netpoll.ConvertListener(original)
	require.NoError(t, err)
	defer ln.Close()
	require.NoError(t, original.Close())

	name, err := unix.Getsockname(ln.Fd())
	require.NoError(t, err)
	assert.Equal(t, ln.Addr().(*net.TCPAddr).Port, name.(*unix.SockaddrInet4).Port)
	testkit.RoundTrip(t, testkit.DialNet(t, testkit.ServeOn(t, ln, testkit.Echo).Addr), "the descriptor is a duplicate")
}

func TestDetachHandsTheDescriptorOver(t *testing.T) {
	if testkit.Portable {
		t.Skip("the portable backend cannot detach")
	}
	testkit.EachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "not put back")
		testkit.AwaitLen(t, c, 12)
		d, fd := newDiary(), c.(netpoll.Conn).Fd()
		require.NoError(t, c.AddCloseCallback(d.onClose("closed")))
		require.NoError(t, c.(interface{ Detach() error }).Detach())
		d.expect(t, "closed")
		assert.False(t, c.IsActive())
		require.NoError(t, c.Close())

		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		require.NoError(t, err)
		assert.NotZero(t, flags&unix.O_NONBLOCK)
		file := os.NewFile(uintptr(fd), "detached")
		defer file.Close()
		testkit.Send(t, peer, "in")
		testkit.Expect(t, file, "in")
		testkit.Send(t, file, "out")
		testkit.Expect(t, peer, "out")
	})
}

func TestNewFDConnection(t *testing.T) {
	testkit.CheckLeaks(t) // which proves that both descriptors get closed
	r, w := netpoll.GetSysFdPairs()
	client, err := netpoll.NewFDConnection(r)
	require.NoError(t, err)
	defer client.Close()
	server, err := netpoll.NewFDConnection(w)
	require.NoError(t, err)
	if !testkit.Portable {
		assert.Equal(t, r, client.(netpoll.Conn).Fd())
	}

	require.NoError(t, server.SetOnRequest(testkit.Echo))
	testkit.RoundTrip(t, client, testkit.Overflow()[:1<<20])
	require.NoError(t, client.SetReadTimeout(testkit.Briefly))
	assert.ErrorIs(t, client.Reader().Skip(1), netpoll.ErrReadTimeout)
}

func TestNewFDConnectionLeavesWhatItCannotAdopt(t *testing.T) {
	testkit.CheckLeaks(t)
	unpollable, err := os.Open(os.DevNull)
	require.NoError(t, err)
	for _, fd := range []int{-1, int(unpollable.Fd())} {
		c, err := netpoll.NewFDConnection(fd)
		assert.Error(t, err)
		assert.True(t, c == nil)
	}
	assert.NoError(t, unpollable.Close())
}
