package netpoll_test

import (
	"context"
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

// pastPeersWindow fits the send buffer, but a peer that does not read cannot acknowledge it.
const pastPeersWindow = 256 * kiB

// A lingerer is a connection that was closed with output unacknowledged.
type lingerer struct {
	server      *watchedServer
	peer        net.Conn
	sent        []byte
	descriptors int // in the process, its own included
}

func startLingering(t *testing.T) lingerer {
	t.Helper()
	s := serveWatched(t, consumeNothing)
	c, peer := s.connect(t)
	l := lingerer{server: s, peer: peer, sent: writeUntilBlocked(t, c), descriptors: testkit.Descriptors()}
	require.NoError(t, c.Close())
	s.awaitClose(t) // neither Close nor its callbacks wait for the peer
	return l
}

func awaitDescriptors(t *testing.T, n int) {
	t.Helper()
	testkit.Eventually(t, func() bool { return testkit.Descriptors() == n }, "the descriptor to close")
}

func TestFlushedReplyOutlivesClose(t *testing.T) {
	testkit.CheckLeaks(t)
	reply := testkit.Pattern(pastPeersWindow)
	s := serveWatched(t, func(_ context.Context, c netpoll.Connection) error {
		assert.NoError(t, flushBytes(c, reply))
		return c.Close()
	})
	_, peer := s.connect(t)
	testkit.Send(t, peer, "request")
	s.awaitClose(t)
	testkit.Send(t, peer, "a pipelined request, to which a closed socket would answer with a reset")
	time.Sleep(testkit.Moment)
	expectRest(t, peer, reply)
}

func TestLingering(t *testing.T) {
	for name, test := range map[string]func(*testing.T, lingerer){
		"ends on acknowledgement": func(t *testing.T, l lingerer) {
			time.Sleep(testkit.Moment)
			require.Equal(t, l.descriptors, testkit.Descriptors())
			expectRest(t, l.peer, l.sent)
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
			done := beginShutdown(t, l.server.Server)
			expectRest(t, l.peer, l.sent)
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
	writeUntilBlocked(t, c)
	require.NoError(t, c.Close())
	testkit.Eventually(t, func() bool { return testkit.Goroutines() <= goroutines }, "no goroutine")
	require.Equal(t, descriptors, testkit.Descriptors())
}

func TestLingeringNeedsProgress(t *testing.T) {
	inOwnProcess(t, func() {
		const stall = 200 * time.Millisecond
		limits.SetStall(stall)
		awaitDescriptors(t, startLingering(t).descriptors-1)

		onSomeTry(t, "a slow reader that keeps sending to get everything", func() bool {
			l := startLingering(t)
			defer l.peer.Close()
			return readSlowly(chattyReader{l.peer}, len(l.sent)/16, stall/4) == len(l.sent)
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
			awaitInactive(t, c)
		},
	} {
		prepare := prepare
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			onSomeTry(t, "the descriptor to close within Close", func() bool {
				c, peer := testkit.Pair(t, "tcp")
				prepare(t, c, peer)
				before := testkit.Descriptors()
				require.NoError(t, c.Close())
				return testkit.Descriptors() == before-1
			})
		})
	}
}

func TestOnlyAPipelinedFlushIsHeld(t *testing.T) {
	write := func(c netpoll.Connection) error {
		_, err := c.Write([]byte("reply"))
		return err
	}
	flush := func(c netpoll.Connection) error { return flushBytes(c, []byte("reply")) }
	flushAppended := func(c netpoll.Connection) error {
		buf := netpoll.NewLinkBuffer()
		_, _ = buf.WriteString("reply")
		assert.NoError(t, c.Writer().Append(buf))
		return c.Writer().Flush()
	}
	// isHeld reports whether the kernel has the reply unsent when send returns.
	isHeld := func(t *testing.T, requests string, send func(netpoll.Connection) error) bool {
		var unsent int
		probed := make(chan error, 1)
		s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) (err error) {
			assert.NoError(t, c.Reader().Skip(1))
			assert.NoError(t, send(c))
			unsent, err = unix.IoctlGetInt(descriptorOf(c), unix.SIOCOUTQNSD)
			probed <- err
			return consumeAll(ctx, c)
		})
		testkit.Send(t, testkit.DialNet(t, s.Addr), requests)
		if err := testkit.Await(t, probed); err != nil {
			t.Skipf("cannot ask the socket for its unsent bytes: %v", err) // an emulator, or Fd is -1
		}
		return unsent > 0
	}

	testkit.CheckLeaks(t)
	assert.False(t, isHeld(t, "1", flush), "the last request's Flush")
	assert.False(t, isHeld(t, "12", write), "Write")
	assert.False(t, isHeld(t, "12", flushAppended), "a Flush of appended buffers")
	if !testkit.Portable {
		onSomeTry(t, "a pipelined Flush to be held", func() bool { return isHeld(t, "12", flush) })
	}
}

func TestDetachPushesHeldReplies(t *testing.T) {
	if testkit.Portable {
		t.Skip("Detach needs a descriptor")
	}
	testkit.CheckLeaks(t)
	expectPromptReply(t, func(c netpoll.Connection, _ <-chan struct{}) {
		fd := descriptorOf(c)
		t.Cleanup(func() { assert.NoError(t, unix.Close(fd)) })
		assert.NoError(t, c.(interface{ Detach() error }).Detach())
	})
}
