//go:build unix

package process

import (
	"net"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// eachDescriptor visits the low-numbered open descriptors.
func eachDescriptor(visit func(fd int, closeOnExec bool)) {
	for fd := 0; fd < 256; fd++ {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
			visit(fd, flags&unix.FD_CLOEXEC != 0)
		}
	}
}

// These are set after package netpoll is initialised, and before anything uses it.
var (
	goroutinesAtImport  = runtime.NumGoroutine()
	descriptorsAtImport = func() (opened []int) {
		eachDescriptor(func(fd int, closeOnExec bool) {
			// The others are inherited, or the runtime's cgroup files.
			if _, err := unix.Pread(fd, make([]byte, 1), 0); closeOnExec && err != nil {
				opened = append(opened, fd)
			}
		})
		return opened
	}()
)

func TestImportLeavesNoGoroutineOrDescriptor(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		assert.Equal(t, 1, goroutinesAtImport)
		assert.Empty(t, descriptorsAtImport)
	})
}

func TestEveryDescriptorIsCloseOnExec(t *testing.T) {
	t.Parallel()
	testkit.Isolate(t, func() { // the pollers have yet to start
		inherited := map[int]bool{}
		eachDescriptor(func(fd int, closeOnExec bool) { inherited[fd] = !closeOnExec })

		for _, network := range []string{"tcp", "unix"} {
			s := testkit.ServeOn(t, testkit.ListenNet(t, network), testkit.Echo)
			testkit.RoundTrip(t, testkit.Dial(t, s.Addr), "x")
			testkit.AcceptedPair(t, network)
			file, err := netpoll.ListenerFile(testkit.Listen(t, network))
			require.NoError(t, err)
			defer file.Close()
		}
		eachDescriptor(func(fd int, closeOnExec bool) { assert.True(t, closeOnExec || inherited[fd], "descriptor %d", fd) })
	})
}

func TestClosedConnectionNeverTouchesItsOldNumber(t *testing.T) {
	testkit.CheckLeaks(t)
	old, heir, heirPeer := inheritNumber(t, func(net.Conn) {})

	_, err := old.Write([]byte("misdirected"))
	require.ErrorIs(t, err, netpoll.ErrConnClosed)
	require.ErrorIs(t, testkit.FlushBytes(old, []byte("misdirected")), netpoll.ErrConnClosed)
	testkit.Send(t, heirPeer, "for the heir")
	_, err = old.Read(make([]byte, 1))
	require.ErrorIs(t, err, netpoll.ErrConnClosed)
	_ = old.(interface{ CloseWrite() error }).CloseWrite()
	_ = old.(interface{ Detach() error }).Detach()
	require.NoError(t, old.Close())

	testkit.Expect(t, heir, "for the heir")
	testkit.Send(t, heir, "from the heir")
	require.NoError(t, heir.Close())
	testkit.ExpectRest(t, heirPeer, []byte("from the heir"))
}

func TestStaleEventNeverReachesANumbersNextOwner(t *testing.T) {
	testkit.CheckLeaks(t)
	for i := 0; i < 100; i++ {
		_, heir, heirPeer := inheritNumber(t, func(peer net.Conn) {
			testkit.Send(t, peer, "stale")
			testkit.CloseWrite(t, peer)
		})
		testkit.Send(t, heirPeer, "fresh")
		testkit.Expect(t, heir, "fresh")
		require.True(t, heir.IsActive())
		require.NoError(t, heir.Close())
	}
}

// inheritNumber closes a connection straight after lastAct, and accepts another under its descriptor number.
func inheritNumber(t *testing.T, lastAct func(peer net.Conn)) (old, heir netpoll.Connection, heirPeer net.Conn) {
	t.Helper()
	ln := testkit.Listen(t, "tcp")
	defer ln.Close()
	testkit.Eventually(t, func() bool {
		oldPeer := testkit.DialNet(t, ln.Addr())
		defer oldPeer.Close()
		heirPeer = testkit.DialNet(t, ln.Addr()) // waits in the backlog
		old = testkit.Accept(t, ln).(netpoll.Connection)
		fd := testkit.DescriptorOf(old)
		lastAct(oldPeer)
		require.NoError(t, old.Close())
		heir = testkit.Accept(t, ln).(netpoll.Connection)
		return testkit.DescriptorOf(heir) == fd
	}, "the number to be reused")
	return old, heir, heirPeer
}

func TestClosedListenerNeverTouchesItsOldNumber(t *testing.T) {
	testkit.CheckLeaks(t)
	var old, heir net.Listener
	testkit.Eventually(t, func() bool {
		old = testkit.Listen(t, "tcp")
		fd := old.(netpoll.Listener).Fd()
		require.NoError(t, old.Close())
		heir = testkit.Listen(t, "tcp")
		return heir.(netpoll.Listener).Fd() == fd
	}, "the number to be reused")
	peer := testkit.DialNet(t, heir.Addr())
	_, err := old.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
	require.NoError(t, old.Close())

	testkit.ServeOn(t, heir, testkit.Echo)
	testkit.RoundTrip(t, peer, "x")
}
