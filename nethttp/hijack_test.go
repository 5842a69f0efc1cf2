package nethttp_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

type hijacked struct {
	conn net.Conn
	in   *bufio.Reader
}

// hijack returns both ends of a connection that has rested, and was then hijacked with "early" sent behind the request.
func hijack(r *rig) (*client, hijacked) {
	taken := make(chan hijacked, 1)
	r.mux.HandleFunc("/hijack", func(w http.ResponseWriter, _ *http.Request) {
		if conn, rw, err := w.(http.Hijacker).Hijack(); err == nil {
			taken <- hijacked{conn, rw.Reader}
		}
	})
	c := r.start().dialIdle()
	c.send(get("/hijack") + "early")
	h := testkit.Await(r.t, taken)
	r.t.Cleanup(func() { h.conn.Close() })
	return c, h
}

func TestHijackAfterARest(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		c, h := hijack(r)
		require.NoError(t, r.server.Shutdown(testkit.Context(t)))
		testkit.Expect(t, h.in, "early")
		rest := testkit.Go(func() string { all, _ := io.ReadAll(h.in); return string(all) })
		pause()
		c.send("late")
		testkit.CloseWrite(t, c.tcp)
		require.Equal(t, "late", testkit.Await(t, rest))
		testkit.Send(t, h.conn, "reply")
		require.NoError(t, h.conn.Close())
		testkit.ExpectRest(t, c.in, []byte("reply"))
		return []any{c.history()}
	})
}

func TestHijackedConnectionNeedsNoGoroutine(t *testing.T) {
	for name, serve := range map[string]func(*testing.T, hijacked){
		"SetOnRequest": func(t *testing.T, h hijacked) {
			testkit.Expect(t, h.in, "early")
			testkit.Send(t, h.conn, "early")
			require.NoError(t, h.conn.(netpoll.Connection).SetOnRequest(testkit.Echo))
		},
		"Adopt": func(t *testing.T, h hijacked) {
			early, _ := h.in.Peek(h.in.Buffered())
			adopted, err := netpoll.Adopt(h.conn, netpoll.WithInput(early), netpoll.WithOnRequest(testkit.Echo))
			require.NoError(t, err)
			t.Cleanup(func() { adopted.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, h := hijack(newRig(t, true, false))
			serve(t, h)
			testkit.Expect(t, c, "early")
			testkit.RoundTrip(t, c, "later")
			awaitGoroutines(t, 0)
			require.True(t, testkit.Portable || !strings.Contains(testkit.Stacks(), "transport.(*Stream)"), "a goroutine reads it")
			testkit.CloseWrite(t, c.tcp)
			testkit.ExpectClosed(t, c)
			require.Equal(t, "context new active idle active hijacked", c.history())
		})
	}
}
