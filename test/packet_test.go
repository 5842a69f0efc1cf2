package test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// eachPacketSocket runs test on every kind of connection that carries messages.
func eachPacketSocket(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	for name, pair := range map[string]func(*testing.T) (netpoll.Connection, net.Conn){
		"unixgram":            testkit.UnixgramPair,
		"dialled unixpacket":  testkit.PairOn("unixpacket"),
		"accepted unixpacket": func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "unixpacket") },
	} {
		t.Run(name, func(t *testing.T) {
			if runtime.GOOS != "linux" {
				t.Skip("other systems have no packet sockets, or do not keep their boundaries")
			}
			testkit.CheckLeaks(t)
			c, peer := pair(t)
			require.NoError(t, c.SetReadTimeout(testkit.Hang))
			test(t, c, peer)
		})
	}
}

func sendMessages(t *testing.T, peer net.Conn, messages ...string) {
	t.Helper()
	for _, m := range messages {
		testkit.Send(t, peer, m)
	}
}

// expectRead checks the result of one Read into a buffer of the given size.
func expectRead(t *testing.T, c net.Conn, size int, want string) {
	t.Helper()
	buf := make([]byte, size)
	n, err := c.Read(buf)
	require.NoError(t, err)
	testkit.SameBytes(t, []byte(want), buf[:n])
}

func TestReadGivesOneMessage(t *testing.T) {
	eachPacketSocket(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		sendMessages(t, peer, "one", "two", "too long", "four")
		testkit.AwaitLen(t, c, len("onetwotoo longfour"))
		expectRead(t, c, 100, "one")
		expectRead(t, c, 0, "")
		expectRead(t, c, 3, "two")
		expectRead(t, c, 3, "too")
		expectRead(t, c, 100, "four")

		require.NoError(t, c.SetReadTimeout(testkit.Briefly))
		require.ErrorIs(t, testkit.Await(t, testkit.GoRead(c)), os.ErrDeadlineExceeded)
	})
}

func TestReaderSeesMessagesAsAStream(t *testing.T) {
	eachPacketSocket(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		long := string(testkit.Pattern(20_000))
		sendMessages(t, peer, "one", "two", long, "four", "five")
		testkit.ExpectNext(t, c.Reader(), "onet")
		_, err := c.Reader().Peek(len("wo" + long + "fourfive"))
		require.NoError(t, err)
		expectRead(t, c, 100, "wo")
		expectRead(t, c, 30_000, long)
		require.NoError(t, c.Reader().Release())
		testkit.ExpectNext(t, c.Reader(), "four")
		expectRead(t, c, 100, "five")
	})
}

func TestEmptyMessageReadsAsOnPackageNet(t *testing.T) {
	eachPacketSocket(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		var want error
		if c.LocalAddr().Network() == "unixpacket" {
			if want = io.EOF; testkit.Portable {
				t.Skip("the portable backend takes it for the end")
			}
		}
		waiting := testkit.GoRead(c)
		testkit.Quiet(t, waiting, "end of the read")
		sendMessages(t, peer, "")
		assert.Equal(t, want, testkit.Await(t, waiting))

		sendMessages(t, peer, "a", "", "", "b", "", "c", "d")
		require.NoError(t, peer.Close())
		testkit.AwaitLen(t, c, len("abcd"))
		expectRead(t, c, 100, "a")
		for i := 0; i < 2; i++ {
			n, err := c.Read(make([]byte, 1))
			assert.Zero(t, n)
			assert.Equal(t, want, err)
		}
		testkit.ExpectNext(t, c.Reader(), "bc")
		expectRead(t, c, 100, "d")
	})
}

func TestHandlerIsCalledAgainAfterAnEmptyMessage(t *testing.T) {
	testkit.CheckLeaks(t)
	c, peer := testkit.UnixgramPair(t)
	sendMessages(t, peer, "", "", "last")
	testkit.AwaitLen(t, c, len("last"))
	log := make(writeLog, 10)
	require.NoError(t, c.SetOnRequest(func(_ context.Context, c netpoll.Connection) error {
		buf := make([]byte, 100)
		n, err := c.Read(buf)
		log <- buf[:n]
		return err
	}))
	for _, want := range []string{"", "", "last"} {
		assert.Equal(t, want, string(testkit.Await(t, log)))
	}
}

func TestLargeMessageIsReadWhole(t *testing.T) {
	if testkit.Portable {
		t.Skip("the portable backend reads 256 KiB of a message")
	}
	eachPacketSocket(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		large := testkit.Pattern(400_000)
		require.NoError(t, peer.(interface{ SetWriteBuffer(int) error }).SetWriteBuffer(miB))
		if _, err := peer.Write(large); err != nil {
			t.Skipf("this system cannot send so much: %v", err)
		}
		expectRead(t, c, miB, string(large))
	})
}

func TestMessagesKeepTheirEndsThroughAPause(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems have no packet sockets, or do not keep their boundaries")
	}
	testkit.CheckLeaks(t)
	const count, limit = 2000, 4 * kiB
	c, peer := testkit.Pair(t, "unixpacket", netpoll.WithReadBufferLimit(limit))
	data := testkit.Pattern(count + 10)
	message := func(i int) []byte { return data[i:][:1+i%10] }
	sent := testkit.Go(func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			_, err = peer.Write(message(i))
		}
		return errors.Join(err, peer.Close())
	})
	testkit.AwaitBuffered(t, c, limit)
	for i := 0; i < count; i++ {
		expectRead(t, c, 100, string(message(i)))
	}
	require.NoError(t, testkit.Await(t, sent))
	assert.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(c)))
	testkit.AwaitInactive(t, c)
}

// A writeLog keeps each Write apart.
type writeLog chan []byte

func (l writeLog) Write(p []byte) (int, error) {
	l <- bytes.Clone(p)
	return len(p), nil
}

func TestCopyWritesOneMessageAtATime(t *testing.T) {
	eachPacketSocket(t, func(t *testing.T, c netpoll.Connection, peer net.Conn) {
		messages := []string{"one", "two", string(testkit.Pattern(50_000)), "four"}
		sendMessages(t, peer, messages...)
		_, err := c.Reader().Peek(100) // which joins the first two to a part of the third
		require.NoError(t, err)
		log := make(writeLog, 10)
		done := goCopy(log, c)
		for _, m := range messages {
			testkit.SameBytes(t, []byte(m), testkit.Await(t, log))
		}
		require.NoError(t, c.Close())
		testkit.Await(t, done)
	})
}

func TestTLSOverPacketsIsAStream(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	s := testkit.ServeWatchedOn(t, testkit.Listen(t, "unixpacket"), nil, netpoll.WithTLS(server))
	peer := testkit.Dial(t, s.Addr, netpoll.WithTLS(client))
	c := testkit.Await(t, s.Opened)
	defer c.Close()
	testkit.Send(t, peer, "one two")
	expectRead(t, c, 3, "one")
	expectRead(t, c, 100, " two")
}
