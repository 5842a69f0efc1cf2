package netpoll_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// socketErrno gives the errno that this system's sockets report.
func socketErrno(posix, winsock syscall.Errno) syscall.Errno {
	if runtime.GOOS == "windows" {
		return winsock
	}
	return posix
}

func goRead(c net.Conn) <-chan error {
	return testkit.Go(func() error { _, err := c.Read(make([]byte, 1)); return err })
}

func requireNetTimeout(t *testing.T, err error, sentinel syscall.Errno) {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Implements(t, (*net.Error)(nil), err)
	require.True(t, os.IsTimeout(err))
}

func TestReadGivesWhatIsBufferedThenBareEOF(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		n, err := c.Read(nil)
		require.NoError(t, err)
		assert.Zero(t, n)

		testkit.Send(t, peer, "abc")
		p := make([]byte, 8)
		n, err = c.Read(p)
		require.NoError(t, err)
		assert.Equal(t, "abc", string(p[:n]))

		require.NoError(t, peer.Close())
		assert.Same(t, io.EOF, testkit.Await(t, goRead(c)))
		assert.Same(t, io.EOF, testkit.Await(t, goRead(c)))
	})
}

func TestReadReportsAReset(t *testing.T) {
	c, peer := checkedPair(t)
	testkit.Reset(t, peer)
	err := testkit.Await(t, goRead(c))
	assert.ErrorIs(t, err, socketErrno(syscall.ECONNRESET, 10054))
	assert.NotErrorIs(t, err, io.EOF)
}

// io.WriteString and bufio find WriteString on a net.Conn, and never call Flush.
func TestWriteStringSendsUnlessItJoinsPendingBytes(t *testing.T) {
	c, peer := checkedPair(t)
	_, err := io.WriteString(c, "a")
	require.NoError(t, errors.Join(err, c.(io.ByteWriter).WriteByte('b')))
	testkit.Expect(t, peer, "ab")

	_, err = c.Writer().WriteString("c")
	require.NoError(t, errors.Join(err, c.Writer().WriteByte('d')))
	_, err = io.WriteString(c, "e")
	require.NoError(t, err)
	assert.Equal(t, 3, c.Writer().MallocLen())
	require.NoError(t, c.Writer().Flush())
	testkit.Expect(t, peer, "cde")
}

func TestCloseWriteLeavesReadingOpen(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, c, "request")
		testkit.CloseWrite(t, c)
		request, err := io.ReadAll(peer)
		require.NoError(t, err)
		assert.Equal(t, "request", string(request))
		_, err = c.Write([]byte("x"))
		assert.Error(t, err)

		testkit.Send(t, peer, "reply")
		testkit.Expect(t, c, "reply")
	})
}

func TestPastDeadlineFailsCallsThatCouldGoAhead(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		testkit.Send(t, peer, "in")
		awaitLen(t, c, 2)
		require.NoError(t, c.SetDeadline(time.Unix(1, 0)))
		requireNetTimeout(t, testkit.Await(t, goRead(c)), netpoll.ErrReadTimeout)
		n, err := c.Write([]byte("refused"))
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)
		assert.Zero(t, n)

		require.NoError(t, c.SetDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
		testkit.Expect(t, c, "in")
		testkit.Send(t, c, "out")
		testkit.Expect(t, peer, "out")
	})
}

func TestDeadlinesReachBlockedCalls(t *testing.T) {
	testkit.CheckLeaks(t)
	for name, tc := range map[string]struct {
		block    func(netpoll.Connection) <-chan error
		set      func(netpoll.Connection, time.Time) error
		sentinel syscall.Errno
	}{
		"Read":  {func(c netpoll.Connection) <-chan error { return goRead(c) }, netpoll.Connection.SetReadDeadline, netpoll.ErrReadTimeout},
		"Skip":  {func(c netpoll.Connection) <-chan error { return goSkip(c, 1) }, netpoll.Connection.SetDeadline, netpoll.ErrReadTimeout},
		"Flush": {goOverflow, netpoll.Connection.SetWriteDeadline, netpoll.ErrWriteTimeout},
	} {
		tc := tc
		for change, later := range map[string]time.Time{"moved": time.Now().Add(time.Hour), "cleared": {}} {
			later := later
			t.Run(name+" "+change, func(t *testing.T) {
				t.Parallel()
				c, _ := testkit.Pair(t, "tcp")
				first := time.Now().Add(3 * testkit.Moment)
				require.NoError(t, tc.set(c, first))
				done := tc.block(c)
				time.Sleep(briefly)
				require.NoError(t, tc.set(c, later))
				if time.Now().Before(first) { // else the machine stalled, and a timeout is right
					time.Sleep(time.Until(first))
					testkit.Quiet(t, done, "return at the old deadline")
				}
				require.NoError(t, tc.set(c, time.Now().Add(briefly)))
				requireNetTimeout(t, testkit.Await(t, done), tc.sentinel)
			})
		}
	}
}

func TestConcurrentWritesNeverInterleave(t *testing.T) {
	const writers, rounds, size = 8, 4, 200_000
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		var results [writers]<-chan error
		for i := range results {
			message := bytes.Repeat([]byte{byte(i)}, size)
			results[i] = testkit.Go(func() (err error) {
				for round := 0; round < rounds && err == nil; round++ {
					_, err = c.Write(message)
				}
				return err
			})
		}
		message := make([]byte, size)
		for i := 0; i < writers*rounds; i++ {
			_, err := io.ReadFull(peer, message)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(message, message[:1]))
		}
		for _, result := range results {
			assert.NoError(t, testkit.Await(t, result))
		}
	})
}

func TestConcurrentReadsShareEveryByteOnce(t *testing.T) {
	c, peer := checkedPair(t)
	var results [8]<-chan []byte
	for i := range results {
		results[i] = testkit.Go(func() []byte {
			got, err := io.ReadAll(c)
			assert.NoError(t, err)
			return got
		})
	}
	data := testkit.Pattern(1 << 20)
	testkit.Send(t, peer, data)
	require.NoError(t, peer.Close())

	var surplus [256]int
	for _, result := range results {
		for _, b := range testkit.Await(t, result) {
			surplus[b]++
		}
	}
	for _, b := range data {
		surplus[b]--
	}
	assert.Zero(t, surplus)
}

func TestTimedOutWriteCountsWhatWasSent(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		require.NoError(t, c.SetWriteTimeout(briefly))
		var want []byte
		var err error
		for i := 0; i < 4 && err == nil; i++ {
			var n int
			n, err = c.Write(overflow)
			want = append(want, overflow[:n]...)
		}
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)

		require.NoError(t, c.SetWriteTimeout(0))
		sent := testkit.Go(func() error { _, err := c.Write([]byte("end")); return err })
		testkit.Expect(t, peer, append(want, "end"...))
		require.NoError(t, testkit.Await(t, sent))
	})
}

func TestTimedOutFlushResumesFromItsOwnCopy(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		require.NoError(t, c.SetWriteTimeout(briefly))
		rounds := 0
		var err error
		for ; rounds < 4 && err == nil; rounds++ {
			reused := bytes.Clone(overflow)
			pend(t, c.Writer(), reused)
			err = c.Writer().Flush()
			clear(reused)
		}
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)

		require.NoError(t, c.SetWriteTimeout(0))
		pend(t, c.Writer(), "end")
		flushed := testkit.Go(c.Writer().Flush)
		for i := 0; i < rounds; i++ {
			testkit.Expect(t, peer, overflow)
		}
		testkit.Expect(t, peer, "end")
		require.NoError(t, testkit.Await(t, flushed))
	})
}

func TestAddressesAreRealAndSurviveClose(t *testing.T) {
	eachConnection(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		require.NoError(t, c.Close())
		for _, pair := range [][2]net.Addr{{peer.RemoteAddr(), c.LocalAddr()}, {peer.LocalAddr(), c.RemoteAddr()}} {
			require.IsType(t, pair[0], pair[1])
			assert.Equal(t, pair[0].Network(), pair[1].Network())
			assert.Equal(t, pair[0].String(), pair[1].String())
		}
	})
}

func TestNetHTTPRunsOnOurListenerAndDialer(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := testkit.Listen(t, "tcp")
	server := &http.Server{ReadHeaderTimeout: testkit.Hang, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.RemoteAddr)
	})}
	served := testkit.Go(func() error { return server.Serve(ln) })
	transport := &http.Transport{DialContext: netpoll.DialContext, MaxConnsPerHost: 1}
	defer transport.CloseIdleConnections()

	clients := map[string]int{}
	for i := 0; i < 10; i++ {
		response, err := (&http.Client{Transport: transport, Timeout: testkit.Hang}).Get("http://" + ln.Addr().String())
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		clients[string(body)]++
	}
	assert.Len(t, clients, 1, "the connection is kept alive")
	require.NoError(t, server.Close())
	assert.ErrorIs(t, testkit.Await(t, served), http.ErrServerClosed)
}
