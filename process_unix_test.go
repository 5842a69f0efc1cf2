//go:build unix

package netpoll_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// A partner is a child process that runs the same test in a role, and exchanges lines with it.
type partner struct {
	*exec.Cmd
	orders  io.WriteCloser
	reports *bufio.Scanner
}

func startPartner(t *testing.T, role string, files ...*os.File) partner {
	t.Helper()
	cmd := testkit.Child(t, role)
	cmd.ExtraFiles, cmd.Stderr = files, os.Stderr
	orders, err := cmd.StdinPipe()
	require.NoError(t, err)
	reports, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return partner{cmd, orders, bufio.NewScanner(reports)}
}

// order returns once the partner has carried out line.
func (p partner) order(t *testing.T, line string) {
	t.Helper()
	testkit.Send(t, p.orders, line+"\n")
	var failure strings.Builder
	for p.reports.Scan() {
		if p.reports.Text() == "done" {
			return
		}
		fmt.Fprintln(&failure, p.reports.Text())
	}
	t.Fatalf("the child process failed to %q:\n%s", line, &failure)
}

// obey is the partner's side of order.
func obey(do func(line string)) {
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); fmt.Println("done") {
		do(orders.Text())
	}
}

// playCrowd holds clients, whose descriptors then do not count against the server's limit.
// "<n> <address>" connects n, which each send a byte; "leave" has them read its echo and close.
func playCrowd(t *testing.T) {
	var clients []net.Conn
	obey(func(line string) {
		if line == "leave" {
			for _, c := range clients {
				testkit.Expect(t, c, "x")
				require.NoError(t, c.Close())
			}
			clients = nil
			return
		}
		var n int
		var address string
		_, err := fmt.Sscan(line, &n, &address)
		require.NoError(t, err)
		for i := 0; i < n; i++ {
			c, err := net.DialTimeout("tcp", address, testkit.Hang)
			require.NoError(t, err)
			if i%20 != 0 { // most end with a reset, or TIME_WAIT would use up the machine's ports
				require.NoError(t, c.(*net.TCPConn).SetLinger(0))
			}
			testkit.Send(t, c, "x")
			clients = append(clients, c)
		}
	})
}

// withCrowd runs body in a process of its own, beside one that holds clients.
func withCrowd(t *testing.T, body func(crowd partner)) {
	t.Helper()
	if testkit.Role() == "crowd" {
		playCrowd(t)
		return
	}
	inOwnProcess(t, func() { body(startPartner(t, "crowd")) })
}

func cpuTimeOf(t *testing.T, f func()) time.Duration {
	t.Helper()
	var before, after unix.Rusage
	require.NoError(t, unix.Getrusage(unix.RUSAGE_SELF, &before))
	f()
	require.NoError(t, unix.Getrusage(unix.RUSAGE_SELF, &after))
	return time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano())
}

func expectIdleCPU(t *testing.T) {
	t.Helper()
	const window = 300 * time.Millisecond
	onSomeTry(t, "CPU use under 1%", func() bool { return cpuTimeOf(t, func() { time.Sleep(window) }) < window/100 })
}

func TestIdleConnectionsUseNoCPU(t *testing.T) {
	inOwnProcess(t, func() {
		const limit = 4 * kiB
		gate, open := newGate()
		defer open()
		stuck := serveWatched(t, stuckOn(gate), netpoll.WithReadBufferLimit(limit))
		dialled := func(t *testing.T) (netpoll.Connection, net.Conn) {
			return testkit.Pair(t, "tcp", netpoll.WithReadBufferLimit(limit))
		}
		leaveOpen := func(testing.TB, net.Conn) {}
		for _, pair := range []func(*testing.T) (netpoll.Connection, net.Conn){stuck.connect, dialled} {
			for _, unread := range []int{0, 1, 8 * limit} {
				for _, end := range []func(testing.TB, net.Conn){leaveOpen, testkit.CloseWrite, testkit.Reset} {
					c, peer := pair(t)
					testkit.Send(t, peer, make([]byte, unread))
					awaitBuffered(t, c, min(unread, limit))
					end(t, peer)
				}
			}
		}

		blocked, _ := dialled(t)
		writeInBackground(blocked, make([]byte, pastKernelBuffers))

		lingering, _ := dialled(t)
		writeUntilBlocked(t, lingering)
		require.NoError(t, lingering.Close())

		full := serveWatched(t, testkit.Echo, netpoll.WithMaxConnections(1))
		_, admitted := full.connect(t)
		testkit.RoundTrip(t, admitted, "x")
		testkit.DialNet(t, full.Addr)

		expectIdleCPU(t)
	})
}

func TestTenThousandClientsStallAndAreKilled(t *testing.T) {
	withCrowd(t, func(crowd partner) {
		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		const batch = 100 // within any system's backlog
		clients := int(min(10_000, (limit.Cur/batch-1)*batch))

		peeked := make(chan struct{}, clients)
		var calls atomic.Int64
		s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
			if calls.Add(1) <= int64(clients) {
				peeked <- struct{}{}
			}
			_, err := c.Reader().Peek(1)
			return err
		})
		for i := 0; i < clients; i++ {
			if i%batch == 0 {
				crowd.order(t, fmt.Sprint(batch, " ", s.Addr))
			}
			testkit.Await(t, peeked)
		}
		expectIdleCPU(t)
		require.EqualValues(t, clients, calls.Load())

		require.NoError(t, crowd.Process.Kill())
		testkit.Eventually(t, func() bool { return len(s.causes) >= clients }, "the close callbacks")
		require.NoError(t, s.Shutdown(testkit.Context(t)))
		require.Equal(t, clients, len(s.causes))
	})
}

func TestServerSurvivesRunningOutOfDescriptors(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs a backlog of 500, which keeps a connection that could not be accepted")
	}
	withCrowd(t, func(crowd partner) {
		logs := testkit.CaptureLogs(t)
		s := serveWatched(t, testkit.Echo)
		_, resident := s.connect(t)
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}))

		for episode := 0; episode < 2; episode++ {
			crowd.order(t, fmt.Sprint(500, " ", s.Addr))
			testkit.Eventually(t, func() bool { return unix.Fstat(63, new(unix.Stat_t)) == nil }, "the last descriptor to be taken")
			logs.Await(t, unix.EMFILE.Error())
			expectIdleCPU(t)
			testkit.RoundTrip(t, resident, "still served")

			crowd.order(t, "leave")
			for i := 0; i < 500; i++ {
				s.awaitClose(t)
			}
		}
		testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "recovered")
		require.LessOrEqual(t, strings.Count(logs.String(), "\n"), 10, "log lines:\n%s", logs)
	})
}

func TestGrowingReadsTakeLinearTime(t *testing.T) {
	for name, read := range growingReads {
		read := read
		// cost is the CPU time of 100 more bytes for a read that has seen many already.
		cost := func(t *testing.T, seen int) time.Duration {
			c, peer := testkit.Pair(t, "tcp")
			defer c.Close()
			testkit.Go(func() error { return read(c.Reader()) })
			trickle(t, c, peer, 1, make([]byte, seen))
			time.Sleep(testkit.Moment)
			return cpuTimeOf(t, func() { trickle(t, c, peer, 100, []byte{0}) })
		}
		t.Run(name, func(t *testing.T) {
			inOwnProcess(t, func() {
				onSomeTry(t, "a byte to cost the same after 24 MiB", func() bool { return cost(t, 24*miB) < 3*cost(t, 1) })
			})
		})
	}
}

func descriptorOf(c net.Conn) int { return c.(netpoll.Conn).Fd() }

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
	inOwnProcess(t, func() {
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
	require.ErrorIs(t, flushBytes(old, []byte("misdirected")), netpoll.ErrConnClosed)
	testkit.Send(t, heirPeer, "for the heir")
	_, err = old.Read(make([]byte, 1))
	require.ErrorIs(t, err, netpoll.ErrConnClosed)
	_ = old.(interface{ CloseWrite() error }).CloseWrite()
	_ = old.(interface{ Detach() error }).Detach()
	require.NoError(t, old.Close())

	testkit.Expect(t, heir, "for the heir")
	testkit.Send(t, heir, "from the heir")
	require.NoError(t, heir.Close())
	expectRest(t, heirPeer, []byte("from the heir"))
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
	onSomeTry(t, "the number to be reused", func() bool {
		oldPeer := testkit.DialNet(t, ln.Addr())
		defer oldPeer.Close()
		heirPeer = testkit.DialNet(t, ln.Addr()) // waits in the backlog
		old = testkit.Accept(t, ln).(netpoll.Connection)
		fd := descriptorOf(old)
		lastAct(oldPeer)
		require.NoError(t, old.Close())
		heir = testkit.Accept(t, ln).(netpoll.Connection)
		return descriptorOf(heir) == fd
	})
	return old, heir, heirPeer
}

func TestClosedListenerNeverTouchesItsOldNumber(t *testing.T) {
	testkit.CheckLeaks(t)
	var old, heir net.Listener
	onSomeTry(t, "the number to be reused", func() bool {
		old = testkit.Listen(t, "tcp")
		fd := old.(netpoll.Listener).Fd()
		require.NoError(t, old.Close())
		heir = testkit.Listen(t, "tcp")
		return heir.(netpoll.Listener).Fd() == fd
	})
	peer := testkit.DialNet(t, heir.Addr())
	_, err := old.Accept()
	require.ErrorIs(t, err, net.ErrClosed)
	require.NoError(t, old.Close())

	testkit.ServeOn(t, heir, testkit.Echo)
	testkit.RoundTrip(t, peer, "x")
}

// answerWith is a handler that tells which server it belongs to.
func answerWith(name byte) netpoll.OnRequest {
	return func(ctx context.Context, c netpoll.Connection) error {
		_ = consumeAll(ctx, c)
		return flushBytes(c, []byte{name})
	}
}

// ask makes one request on a new connection, and returns the name of the server that answered.
func ask(addr net.Addr) (name byte, err error) {
	c, err := net.DialTimeout(addr.Network(), addr.String(), testkit.Hang)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	time.Sleep(time.Millisecond) // lets Shutdown find the connection silent, and spares the ports
	reply := []byte{'?'}
	_ = c.SetDeadline(time.Now().Add(testkit.Hang))
	if _, err = c.Write(reply); err == nil {
		_, err = c.Read(reply)
	}
	return reply[0], err
}

func TestHandOverUnderLoadDropsNoRequest(t *testing.T) {
	const oldServer, newServer = 0, 1
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		if testkit.Role() == "heir" {
			obey(func(string) {
				ln, err := net.FileListener(os.NewFile(3, "listener"))
				require.NoError(t, err)
				testkit.ServeOn(t, ln, answerWith(newServer))
			})
			return
		}
		s := testkit.ServeOn(t, testkit.Listen(t, network), answerWith(oldServer))
		var answers [2]atomic.Int64
		over, stop := newGate()
		defer stop()
		var clients [8]<-chan error
		for i := range clients {
			clients[i] = testkit.Go(func() error {
				for !isOver(over) {
					name, err := ask(s.Addr)
					if err != nil {
						return err
					}
					answers[name].Add(1)
				}
				return nil
			})
		}
		awaitAnswers := func(name int) {
			want := answers[name].Load() + 100
			testkit.Eventually(t, func() bool { return answers[name].Load() >= want }, "more answers")
		}
		awaitAnswers(oldServer)

		file, err := netpoll.ListenerFile(s.Listener)
		require.NoError(t, err)
		heir := startPartner(t, "heir", file)
		require.NoError(t, file.Close())
		awaitAnswers(oldServer)
		require.NoError(t, s.Shutdown(testkit.Context(t))) // before the heir accepts: the backlog bridges the gap
		heir.order(t, "serve")
		awaitAnswers(newServer)

		stop()
		for _, client := range clients {
			require.NoError(t, testkit.Await(t, client))
		}
	})
}

func TestListenReusePortSharesAPort(t *testing.T) {
	testkit.CheckLeaks(t)
	address := testkit.Address(t, "tcp")
	var addr net.Addr
	for name := byte(0); name < 2; name++ {
		ln, err := netpoll.ListenReusePort("tcp", address)
		require.NoError(t, err)
		addr = testkit.ServeOn(t, ln, answerWith(name)).Addr
		address = addr.String()
	}
	_, err := netpoll.Listen("tcp", address)
	require.ErrorIs(t, err, unix.EADDRINUSE)

	answered := map[byte]bool{}
	testkit.Eventually(t, func() bool {
		name, err := ask(addr)
		require.NoError(t, err)
		answered[name] = true
		return len(answered) == 2 || runtime.GOOS != "linux" // not every system spreads the load
	}, "both listeners to get a connection")
}
