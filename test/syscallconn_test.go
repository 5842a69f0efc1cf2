package test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func rawConnOf(t *testing.T, c net.Conn) syscall.RawConn {
	t.Helper()
	raw, err := c.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	return raw
}

// eachWithASocket runs test on every kind of connection that has a socket somewhere beneath it.
func eachWithASocket(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	testkit.EachConnection(t, test)
	server, client := testkit.TLSConfigs(t)
	t.Run("WithTLS", func(t *testing.T) {
		testkit.CheckLeaks(t)
		c, peer, _ := testkit.TLSPair(t, server, client)
		test(t, c, peer)
	})
	t.Run("wrapper", func(t *testing.T) {
		testkit.CheckLeaks(t)
		c, peer := testkit.ServedPair(t, testkit.WrappingListener(t, func(c net.Conn) net.Conn { return struct{ net.Conn }{c} }), nil)
		test(t, c, peer)
	})
	for name, listen := range map[string]func(testing.TB, string) net.Listener{"ours": testkit.Listen, "net": testkit.ListenNet} {
		testkit.EachNetwork(t, func(t *testing.T, network string) {
			t.Run("tls.Conn over "+name, func(t *testing.T) {
				c, peer := testkit.ServedPair(t, tls.NewListener(listen(t, network), server), nil)
				secure := tls.Client(peer, client)
				require.NoError(t, secure.Handshake())
				test(t, c, secure)
			})
		})
	}
}

func TestControlWorksUntilTheCloseCallbacksReturn(t *testing.T) {
	eachWithASocket(t, func(t *testing.T, c netpoll.Connection, _ net.Conn) {
		raw, calls := rawConnOf(t, c), 0
		count := func(uintptr) { calls++ }
		require.NoError(t, raw.Control(count))
		inCallback := make(chan error, 1)
		require.NoError(t, c.AddCloseCallback(func(netpoll.Connection) error {
			inCallback <- raw.Control(count)
			return nil
		}))
		require.NoError(t, c.Close())
		require.NoError(t, testkit.Await(t, inCallback))
		testkit.Eventually(t, func() bool { return raw.Control(func(uintptr) {}) != nil }, "teardown to end")

		err := rawConnOf(t, c).Control(count)
		assert.ErrorIs(t, err, net.ErrClosed)
		assert.ErrorIs(t, err, netpoll.ErrConnClosed)
		assert.Equal(t, 2, calls)
	})
}

func TestControlIsRefusedWhileLingering(t *testing.T) {
	c, _ := testkit.CheckedPair(t)
	require.NoError(t, netpoll.Send(c, testkit.Overflow()))
	require.NoError(t, c.Close())
	assert.ErrorIs(t, rawConnOf(t, c).Control(func(uintptr) {}), net.ErrClosed)
	require.NoError(t, netpoll.Abort(c))
}

func TestRawReadsAndWritesAreRefused(t *testing.T) {
	c, _ := testkit.CheckedPair(t)
	raw := rawConnOf(t, c)
	never := func(uintptr) bool {
		t.Error("the function was called")
		return true
	}
	assert.ErrorIs(t, raw.Read(never), netpoll.ErrUnsupported)
	assert.ErrorIs(t, raw.Write(never), netpoll.ErrUnsupported)
}

func TestSyscallConnNeedsASocket(t *testing.T) {
	testkit.CheckLeaks(t)
	conn, _ := net.Pipe()
	inner, err := netpoll.Adopt(conn)
	require.NoError(t, err)
	outer, err := netpoll.Adopt(struct{ net.Conn }{inner})
	require.NoError(t, err)
	defer outer.Close()
	for _, c := range []netpoll.Connection{inner, outer} {
		_, err = c.(syscall.Conn).SyscallConn()
		assert.ErrorIs(t, err, netpoll.ErrUnsupported)
	}
}

// The standard library looks for syscall.Conn in order to copy in the kernel, which
// would skip the input that is buffered, and the output that is queued.
func TestStandardCopiesGoThroughOurBuffers(t *testing.T) {
	data := testkit.Pattern(100 << 10)
	size := int64(len(data))
	newFile := func(t *testing.T) *os.File {
		file, err := os.Create(filepath.Join(t.TempDir(), "copy"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	sinks := map[string]func(t *testing.T, source io.Reader) []byte{
		"TCPConn": func(t *testing.T, source io.Reader) []byte {
			ln := testkit.ListenNet(t, "tcp")
			to := testkit.DialNet(t, ln.Addr()).(*net.TCPConn)
			from := testkit.Accept(t, ln)
			got := testkit.Go(func() []byte { p, _ := io.ReadAll(from); return p })
			n, err := to.ReadFrom(source)
			require.NoError(t, err)
			assert.Equal(t, size, n)
			testkit.CloseWrite(t, to)
			return testkit.Await(t, got)
		},
		"File": func(t *testing.T, source io.Reader) []byte {
			file := newFile(t)
			_, err := file.ReadFrom(source)
			require.NoError(t, err)
			got, err := os.ReadFile(file.Name())
			require.NoError(t, err)
			return got
		},
		"ResponseWriter": func(t *testing.T, source io.Reader) []byte {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", strconv.Itoa(len(data))) // or it would be chunked, and copied anyway
				_, err := w.(io.ReaderFrom).ReadFrom(source)
				assert.NoError(t, err)
			}))
			defer server.Close()
			request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, server.URL, nil)
			require.NoError(t, err)
			response, err := server.Client().Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			got, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			return got
		},
	}
	for name, sink := range sinks {
		for _, limited := range []bool{false, true} {
			t.Run(name+" limited="+strconv.FormatBool(limited), func(t *testing.T) {
				c, peer := testkit.CheckedPair(t)
				testkit.Send(t, peer, data)
				testkit.CloseWrite(t, peer)
				testkit.AwaitLen(t, c, len(data))
				var source io.Reader = c
				if limited {
					source = io.LimitReader(c, size)
				}
				testkit.SameBytes(t, data, sink(t, source))
			})
		}
	}
	t.Run("from a File", func(t *testing.T) {
		c, peer := testkit.CheckedPair(t)
		file := newFile(t)
		_, err := file.WriteAt(data, 0)
		require.NoError(t, err)
		testkit.Pend(t, c.Writer(), "first")
		copied := testkit.Go(func() error { _, err := io.Copy(c, file); return err })
		testkit.Expect(t, peer, bytes.Join([][]byte{[]byte("first"), data}, nil))
		require.NoError(t, testkit.Await(t, copied))
	})
}
