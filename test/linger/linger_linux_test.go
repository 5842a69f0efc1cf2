package linger

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/limits"
	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

// pastPeersWindow fits the send buffer, but a peer that does not read cannot acknowledge it.
const pastPeersWindow = 256 * kiB

// A lingerer is a connection that was closed with output unacknowledged.
type lingerer struct {
	server      *testkit.WatchedServer
	peer        net.Conn
	sent        []byte
	descriptors int // in the process, its own included
}

func startLingering(t *testing.T) lingerer {
	t.Helper()
	s := testkit.ServeWatched(t, testkit.ConsumeNothing)
	c, peer := s.Connect(t)
	l := lingerer{server: s, peer: peer, sent: testkit.WriteUntilBlocked(t, c), descriptors: testkit.Descriptors()}
	require.NoError(t, c.Close())
	s.AwaitClose(t) // neither Close nor its callbacks wait for the peer
	return l
}

func awaitDescriptors(t *testing.T, n int) {
	t.Helper()
	testkit.Eventually(t, func() bool { return testkit.Descriptors() == n }, "the descriptor to close")
}

func TestFlushedReplyOutlivesClose(t *testing.T) {
	testkit.CheckLeaks(t)
	reply := testkit.Pattern(pastPeersWindow)
	s := testkit.ServeWatched(t, func(_ context.Context, c netpoll.Connection) error {
		assert.NoError(t, testkit.FlushBytes(c, reply))
		return c.Close()
	})
	_, peer := s.Connect(t)
	testkit.Send(t, peer, "request")
	s.AwaitClose(t)
	testkit.Send(t, peer, "a pipelined request, to which a closed socket would answer with a reset")
	time.Sleep(testkit.Moment)
	testkit.ExpectRest(t, peer, reply)
}

func TestLingering(t *testing.T) {
	for name, test := range map[string]func(*testing.T, lingerer){
		"ends on acknowledgement": func(t *testing.T, l lingerer) {
			time.Sleep(testkit.Moment)
			require.Equal(t, l.descriptors, testkit.Descriptors())
			testkit.ExpectRest(t, l.peer, l.sent)
			awaitDescriptors(t, l.descriptors-1)
		},
		"ends on a reset": func(t *testing.T, l lingerer) {
			testkit.Reset(t, l.peer)
			awaitDescriptors(t, l.descriptors-2)
		},
		"discards a bounded amount": func(t *testing.T, l lingerer) {
			for chunk, total := make([]byte, miB), 0; ; total += len(chunk) {
				require.Less(t, total, 256*miB)
				require.NoError(t, l.peer.SetWriteDeadline(time.Now().Add(10*testkit.Moment)))
				if _, err := l.peer.Write(chunk); err != nil {
					return
				}
			}
		},
		"holds up Shutdown within its ctx": func(t *testing.T, l lingerer) {
			ctx, cancel := context.WithTimeout(context.Background(), testkit.Moment)
			defer cancel()
			require.Equal(t, context.DeadlineExceeded, l.server.Shutdown(ctx))
			done := testkit.BeginShutdown(t, l.server.Server)
			testkit.ExpectRest(t, l.peer, l.sent)
			require.NoError(t, testkit.Await(t, done))
		},
	} {
		test := test
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			test(t, startLingering(t))
		})
	}
}

func TestLingeringHoldsNoGoroutine(t *testing.T) {
	if testkit.Portable {
		t.Skip("a connection costs a goroutine")
	}
	testkit.CheckLeaks(t)
	c, _ := testkit.Pair(t, "tcp")
	goroutines, descriptors := testkit.Goroutines(), testkit.Descriptors()
	testkit.WriteUntilBlocked(t, c)
	require.NoError(t, c.Close())
	testkit.Eventually(t, func() bool { return testkit.Goroutines() <= goroutines }, "no goroutine")
	require.Equal(t, descriptors, testkit.Descriptors())
}

func TestLingeringNeedsProgress(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const stall = 200 * time.Millisecond
		limits.SetStall(stall)
		awaitDescriptors(t, startLingering(t).descriptors-1)

		testkit.TimedTrial(t, stall*3/4, func() (err error) {
			var readers [6]<-chan error
			for i := range readers {
				l := startLingering(t)
				readers[i] = testkit.Go(func() error { return l.readSlowly(t, stall/4) })
			}
			for _, reader := range readers {
				err = errors.Join(err, testkit.Await(t, reader))
			}
			return err
		})
	})
}

// A chattyReader sends a byte before each read, which a closed socket answers with a reset.
type chattyReader struct{ io.ReadWriter }

func (c chattyReader) Read(p []byte) (int, error) {
	_, _ = c.Write([]byte{0}) // fails once lingering has ended
	return c.ReadWriter.Read(p)
}

func TestCloseDoesNotLingerWithoutNeed(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, netpoll.Connection, net.Conn){
		"output is acknowledged": func(t *testing.T, c netpoll.Connection, peer net.Conn) {
			testkit.Send(t, c, "ping")
			testkit.Expect(t, peer, "ping")
			testkit.Send(t, peer, "pong") // carries the acknowledgement
			testkit.Expect(t, c, "pong")
		},
		"the peer has sent FIN": func(t *testing.T, c netpoll.Connection, peer net.Conn) {
			testkit.Send(t, c, make([]byte, pastPeersWindow))
			testkit.CloseWrite(t, peer)
			testkit.AwaitInactive(t, c)
		},
	} {
		prepare := prepare
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			testkit.TimedTrial(t, testkit.Briefly/2, func() error {
				c, peer := testkit.Pair(t, "tcp")
				prepare(t, c, peer)
				time.Sleep(testkit.Briefly) // a poller that is still reading keeps the descriptor open
				before := testkit.Descriptors()
				require.NoError(t, c.Close())
				if testkit.Descriptors() != before-1 {
					return errors.New("the descriptor outlasted Close")
				}
				return nil
			})
		})
	}
}

func setLinger(t *testing.T, c net.Conn, seconds int32) {
	t.Helper()
	require.NoError(t, unix.SetsockoptLinger(testkit.DescriptorOf(c), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: seconds}))
}

func TestLingeringOutlastsTheGapsInASlowReadersWindow(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const stall = 300 * time.Millisecond
		limits.SetStall(stall)
		testkit.TimedTrial(t, stall*3/4, func() error {
			l := startLingering(t)
			const piece, pieces = 16, 40 // too little to open the window
			for i := 0; i < pieces; i++ {
				if _, err := io.ReadFull(chattyReader{l.peer}, make([]byte, piece)); err != nil {
					return errors.Join(err, l.peer.Close())
				}
				time.Sleep(2 * stall / pieces)
			}
			l.sent = l.sent[piece*pieces:]
			return l.readSlowly(t, 0)
		})
	})
}

func TestPositiveLingerHoldsUpNobody(t *testing.T) {
	testkit.OnPollers(t, 1, 2, func() {
		s := testkit.Serve(t, testkit.Echo, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			setLinger(t, c, int32(2*testkit.Hang/time.Second))
			return ctx
		}))
		bystander, peer := testkit.DialNet(t, s.Addr), testkit.DialNet(t, s.Addr)
		data := testkit.Pattern(pastPeersWindow)
		testkit.Send(t, peer, data)
		testkit.Eventually(t, func() bool {
			stats := netpoll.ReadStats()
			return stats.BytesOut == pastPeersWindow && stats.BusyWorkers == 0
		}, "the echo to reach the kernel")
		testkit.CloseWrite(t, peer)
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == 1 }, "the close")
		testkit.RoundTrip(t, bystander, "x")
		testkit.ExpectRest(t, peer, data)
	})
}

func TestLingeringKeepsNoClientOut(t *testing.T) {
	testkit.CheckLeaks(t)
	s := testkit.ServeWatched(t, testkit.Echo, netpoll.WithMaxConnections(1))
	c, slow := s.Connect(t)
	sent := testkit.WriteUntilBlocked(t, c)
	require.NoError(t, c.Close())
	testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "x")

	testkit.ExpectRest(t, slow, sent)
	testkit.Await(t, s.Opened)
	testkit.DialNet(t, s.Addr)
	testkit.Quiet(t, s.Opened, "second open connection")
}

func TestLingeringDescriptorsAreBounded(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		const limit, clients = 128, 24
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}))
		s, reply := testkit.ServeWatched(t, testkit.ConsumeNothing), testkit.Pattern(pastPeersWindow)
		var peers []net.Conn
		for i := 0; i < clients; i++ {
			c, peer := s.Connect(t)
			require.NoError(t, peer.(*net.TCPConn).SetReadBuffer(pastPeersWindow/4)) // whatever the system's default
			testkit.Send(t, c, reply)
			require.NoError(t, c.Close())
			s.AwaitClose(t)
			peers = append(peers, peer)
		}
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == limit/8 }, "an eighth of the limit to linger")
		for _, peer := range peers {
			testkit.ExpectRest(t, peer, reply)
		}
		testkit.Eventually(t, func() bool { return netpoll.ReadStats().Open == 0 }, "lingering to end")
		startLingering(t)
		assert.Equal(t, 1, netpoll.ReadStats().Open, "the room is free again")
	})
}

// vanish makes a socket ignore every packet.
func vanish(t *testing.T, c net.Conn) {
	t.Helper()
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	var err error
	testkit.OnSocket(t, c, func(fd int) { err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll) })
	if err != nil {
		t.Skipf("this system has no socket filters: %v", err)
	}
}

func TestShutdownDoesNotWaitForTheEndOfOutputAlone(t *testing.T) {
	t.Run("close_notify", func(t *testing.T) {
		testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
			s := testkit.ServeWatched(t, testkit.ConsumeAll, netpoll.WithTLS(server))
			socket := testkit.DialNet(t, s.Addr)
			peer := tls.Client(socket, client)
			require.NoError(t, peer.Handshake())
			c := testkit.Await(t, s.Opened)
			testkit.Send(t, c, "ping")
			testkit.Expect(t, peer, "ping")
			testkit.Send(t, peer, "pong") // carries the acknowledgement
			vanish(t, socket)
			require.NoError(t, s.Shutdown(testkit.Context(t)))
		})
	})
	t.Run("FIN", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s := testkit.ServeWatched(t, testkit.ConsumeAll)
		c, peer := s.Connect(t)
		testkit.Send(t, peer, "x")
		vanish(t, peer)
		testkit.CloseWrite(t, c)
		require.NoError(t, s.Shutdown(testkit.Context(t)))
	})
}

// readSlowly takes l's output in 16 pieces, with a pause before each, and sends a byte
// before each read. It returns an error unless all of it arrives, followed by FIN.
func (l lingerer) readSlowly(t *testing.T, pause time.Duration) error {
	defer l.peer.Close()
	var got bytes.Buffer
	var err error
	for err == nil {
		time.Sleep(pause)
		_, err = io.CopyN(&got, chattyReader{l.peer}, int64(len(l.sent)/16))
	}
	assert.True(t, bytes.HasPrefix(l.sent, got.Bytes()), "the bytes that arrived differ from those sent")
	if got.Len() < len(l.sent) || err != io.EOF {
		return fmt.Errorf("a slow reader got %d bytes of %d, and then: %w", got.Len(), len(l.sent), err)
	}
	return nil
}

const lateRequest = "a closed socket would answer this with a reset"

func TestWriteAfterCloseWriteLosesNoOutput(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	reply := testkit.Pattern(pastPeersWindow)
	testkit.Send(t, c, reply)
	testkit.CloseWrite(t, c)
	_, err := c.Write([]byte("x"))
	require.ErrorIs(t, err, netpoll.ErrConnClosed)
	require.NoError(t, c.Close())
	testkit.Send(t, peer, lateRequest)
	testkit.ExpectRest(t, peer, reply)
}

func TestWriteRacingWithCloseLosesNoOutput(t *testing.T) {
	testkit.CheckLeaks(t)
	reply := make([]byte, pastPeersWindow)
	for round := 0; round < 300; round++ { // few rounds put the FIN inside a Write
		c, peer := testkit.Pair(t, "tcp")
		testkit.Send(t, c, reply)
		closed := make(chan error, 1)
		sent := len(reply)
		for i := 0; ; i++ {
			if i == 10 {
				go func() { closed <- c.Close() }()
			}
			n, err := c.Write(reply[:1])
			if sent += n; err != nil {
				require.ErrorIs(t, err, net.ErrClosed)
				break
			}
		}
		require.NoError(t, testkit.Await(t, closed))
		testkit.Send(t, peer, lateRequest)
		got, err := io.Copy(io.Discard, peer)
		require.GreaterOrEqual(t, got, int64(sent), "the peer's read ended with %v", err)
		require.NoError(t, peer.Close())
	}
}
