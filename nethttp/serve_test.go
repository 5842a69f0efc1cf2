package nethttp_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/nethttp"
)

// awaitGoroutines waits until at most n goroutines are serving connections for net/http.
func awaitGoroutines(t *testing.T, n int) {
	testkit.Eventually(t, func() bool { return strings.Count(testkit.Stacks(), "net/http.(*conn).serve(") <= n }, "the connections to rest")
}

func TestIdleConnectionsHoldNoGoroutine(t *testing.T) {
	for name, listen := range map[string]func(testing.TB, string) net.Listener{"net": testkit.ListenNet, "netpoll": testkit.Listen} {
		for _, kind := range []struct {
			network string
			secure  bool
		}{{"tcp", false}, {"tcp", true}, {"unix", false}} {
			t.Run(fmt.Sprint(name, kind), func(t *testing.T) {
				testkit.CheckLeaks(t)
				r, ln := newRig(t, true, kind.secure), listen(t, kind.network)
				r.server.ConnState, r.server.ConnContext = nil, nil
				r.serve(ln)
				clients := make([]*client, 10)
				before := testkit.Goroutines()
				for i := range clients {
					clients[i] = r.dialTo(ln)
					require.Equal(t, "200 GET /a ", clients[i].ask(get("/a")))
				}
				awaitGoroutines(t, 1) // which stands for them all
				if !testkit.Portable {
					testkit.Eventually(t, func() bool { return testkit.Goroutines() <= before+2 }, "the goroutines to end")
				}
				for _, c := range clients {
					require.Equal(t, "200 POST /b x", c.ask(post("/b", "x")))
				}
				require.Empty(t, r.logs.String())
			})
		}
	}
}

func TestHooksAndContextsSeeOneConnection(t *testing.T) {
	type baseKey struct{}
	compare(t, func(t *testing.T, r *rig) []any {
		var bases, requests atomic.Int32
		r.server.BaseContext = func(ln net.Listener) context.Context {
			bases.Add(1)
			return context.WithValue(context.Background(), baseKey{}, fmt.Sprintf("%T", ln))
		}
		r.server.DisableGeneralOptionsHandler = true
		r.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
			requests.Add(1)
			ctx := q.Context()
			conn := ctx.Value(recordKey{}).(*record).conn
			fmt.Fprint(w, q.RequestURI, ctx.Value(baseKey{}), ctx.Err(), ctx.Value(http.ServerContextKey) == r.server,
				ctx.Value(http.LocalAddrContextKey).(net.Addr).String() == conn.LocalAddr().String(), q.RemoteAddr == conn.RemoteAddr().String())
			if q.TLS != nil {
				fmt.Fprintf(w, "%T %v %v %v", conn, q.TLS.Version, q.TLS.ServerName, q.TLS.HandshakeComplete)
			}
		})
		c := r.start().dial()
		var seen []any
		for _, target := range []string{"/", "/nethttp-primer", "/"} {
			seen = append(seen, c.ask(get(target)))
			c.goQuiet()
		}
		require.NoError(t, c.Close())
		require.Equal(t, "context new active idle active idle active idle closed", c.history())
		r.mu.Lock()
		defer r.mu.Unlock()
		return append(seen, bases.Load(), requests.Load(), len(r.records), r.logs.String())
	})
}

func TestRestsAfterAHookHasReadAPreamble(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, false, func(_ *testing.T, r *rig) []any {
		r.server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			_, _ = io.ReadFull(c, make([]byte, len("preamble"))) // a failure spoils the request
			return ctx
		}
		c := r.start().dial()
		first := c.ask("preamble" + get("/a"))
		c.goQuiet()
		return []any{first, c.ask(get("/b"))}
	})
}

func TestNilHandlerIsTheDefaultMux(t *testing.T) {
	compare(t, func(_ *testing.T, r *rig) []any {
		r.server.Handler = nil
		return []any{r.start().dial().ask(get("/nothing"))}
	})
}

func TestBadRequestAfterARest(t *testing.T) {
	compare(t, func(_ *testing.T, r *rig) (seen []any) {
		r.start()
		for _, request := range []string{"nonsense\r\n\r\n", "PRI * HTTP/2.0\r\n\r\n"} {
			c := r.dialIdle()
			seen = append(seen, c.ask(request), c.history())
		}
		return seen
	})
}

const short = 10 * nethttp.Patience

func TestIdleTimeoutCountsFromTheLastReply(t *testing.T) {
	for name, set := range map[string]func(*http.Server){
		"IdleTimeout": func(s *http.Server) { s.IdleTimeout = short },
		"ReadTimeout": func(s *http.Server) { s.ReadTimeout = short },
	} {
		set := set
		t.Run(name, func(t *testing.T) {
			compare(t, func(t *testing.T, r *rig) []any {
				set(r.server)
				began := time.Now()
				c := r.start().dialIdle()
				end := c.reply()
				require.GreaterOrEqual(t, time.Since(began), short)
				return []any{end, c.history()}
			})
		})
	}
}

// Fewer than four bytes do not begin a request, so they neither end the idle time nor extend it.
func TestResumingKeepsTheIdleDeadline(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		r.server.IdleTimeout, r.server.ReadHeaderTimeout = 2*testkit.Hang, 2*testkit.Hang
		c := r.start().dialIdle()
		pause() // on package net, for net/http to set its own deadline first
		require.NoError(t, c.serverSide().SetReadDeadline(time.Now().Add(short)))
		if !r.ours { // a slow machine may have let net/http's deadline replace that one
			defer time.AfterFunc(testkit.Hang/4, func() { c.serverSide().Close() }).Stop()
		}
		return []any{c.ask("GE"), c.history()}
	})
}

func TestHeaderTimeoutBeginsWithTheRequest(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		r.server.ReadHeaderTimeout = short / 2
		c := r.start().dialIdle()
		c.send("GE")
		time.Sleep(short)
		_, early := c.heard()
		began := time.Now()
		end := c.ask("T / HTTP/1.1\r\n")
		require.GreaterOrEqual(t, time.Since(began), short/2)
		require.False(t, isOver(early))
		return []any{end, c.history()}
	})
}

func TestSilentNewConnectionTimesOut(t *testing.T) {
	compare(t, func(_ *testing.T, r *rig) []any {
		r.server.ReadHeaderTimeout = testkit.Briefly
		c := r.start().dial()
		_, err := c.tcp.Read(make([]byte, 1))
		return []any{ending(err), c.history(), strings.Contains(r.logs.String(), "TLS handshake error")}
	})
}

func TestBodyAndWriteTimeoutsAfterARest(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		r.server.ReadTimeout, r.server.WriteTimeout, r.server.IdleTimeout = short, short, testkit.Hang
		timedOut := make(chan [2]bool, 1)
		r.mux.HandleFunc("/stalled", func(w http.ResponseWriter, q *http.Request) {
			_, readErr := io.ReadAll(q.Body)
			var writeErr error
			for chunk := make([]byte, 64<<10); writeErr == nil; time.Sleep(time.Millisecond) {
				_, writeErr = w.Write(chunk)
			}
			timedOut <- [2]bool{errors.Is(readErr, os.ErrDeadlineExceeded), errors.Is(writeErr, os.ErrDeadlineExceeded)}
		})
		c := r.start().dialIdle()
		c.send(strings.TrimSuffix(post("/stalled", "ab"), "b"))
		require.Equal(t, [2]bool{true, true}, testkit.Await(t, timedOut))
		require.NoError(t, c.tcp.Close()) // or close_notify may wait for room
		return []any{c.history()}
	})
}

func TestHooksWriteDeadlineGovernsTheNextReply(t *testing.T) {
	for _, state := range []http.ConnState{http.StateNew, http.StateIdle} {
		state := state
		t.Run(state.String(), func(t *testing.T) {
			compare(t, func(t *testing.T, r *rig) []any {
				note := r.server.ConnState
				r.server.ConnState = func(c net.Conn, entered http.ConnState) {
					if entered == state {
						_ = c.SetWriteDeadline(time.Now().Add(short / 2)) // a failure shows as a reply
					}
					note(c, entered)
				}
				r.mux.HandleFunc("/late", func(http.ResponseWriter, *http.Request) { time.Sleep(short) })
				dial := r.start().dial
				if state == http.StateIdle {
					dial = r.dialIdle
				}
				require.Equal(t, "closed", dial().ask(get("/late")))
				return nil
			})
		})
	}
}

func TestWhatClosesIdleConnectionsClosesRestingOnes(t *testing.T) {
	for name, closeIdle := range map[string]func(*rig, *client) error{
		"Shutdown":             func(r *rig, _ *client) error { return r.server.Shutdown(testkit.Context(r.t)) },
		"Close":                func(r *rig, _ *client) error { return r.server.Close() },
		"SetKeepAlivesEnabled": func(r *rig, _ *client) error { r.server.SetKeepAlivesEnabled(false); return nil }, //nolint:unparam // the others can fail
		"the hook's conn":      func(_ *rig, c *client) error { return c.serverSide().Close() },
	} {
		closeIdle := closeIdle
		t.Run(name, func(t *testing.T) {
			compare(t, func(_ *testing.T, r *rig) []any {
				// The hook takes a lock that the closer holds, as httptest's does.
				var mu sync.Mutex
				note := r.server.ConnState
				r.server.ConnState = func(c net.Conn, state http.ConnState) { mu.Lock(); defer mu.Unlock(); note(c, state) }
				c := r.start().dialIdle()
				mu.Lock()
				err := closeIdle(r, c)
				_, writeErr := c.serverSide().Write([]byte("x"))
				mu.Unlock()
				return []any{err, errors.Is(writeErr, net.ErrClosed), c.reply(), c.history()}
			})
		})
	}
}

func TestEachRestingConnectionHasItsOwnDeadline(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, false)
	r.server.IdleTimeout = 2 * testkit.Hang
	r.start()
	clients := []*client{r.dialIdle(), r.dialIdle(), r.dialIdle(), r.dialIdle()}
	require.NoError(t, clients[3].serverSide().SetDeadline(time.Now().Add(nethttp.Patience)))
	require.NoError(t, clients[1].serverSide().SetDeadline(time.Now().Add(2*nethttp.Patience)))
	for i, want := range []string{"200 GET / ", "closed", "200 GET / ", "closed"} {
		if want == "closed" {
			require.Equal(t, "context new active idle closed", clients[i].history())
		}
		require.Equal(t, want, clients[i].ask(get("/")))
	}
}

func TestRestsAgainOnceKeepAlivesAreBack(t *testing.T) {
	compare(t, func(_ *testing.T, r *rig) []any {
		first := r.start().dialIdle()
		r.server.SetKeepAlivesEnabled(false)
		second := r.dialIdle()
		r.server.SetKeepAlivesEnabled(true)
		third := r.dialIdle()
		reply := third.ask(get("/again"))
		third.goQuiet()
		r.server.SetKeepAlivesEnabled(false)
		return []any{first.history(), second.history(), reply, third.history()}
	})
}

func TestShutdownWaitsForAResumedRequest(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		begun, begin := testkit.Gate(t)
		released, release := testkit.Gate(t)
		notified, notify := testkit.Gate(t)
		r.mux.HandleFunc("/slow", func(w http.ResponseWriter, q *http.Request) { begin(); <-released; describe(w, q) })
		r.server.RegisterOnShutdown(notify)
		busy, idle, partial := r.start().dialIdle(), r.dialIdle(), r.dialIdle()
		busy.send(get("/slow"))
		partial.send("GET / HTTP/1.1\r\n")
		testkit.Await(t, begun)

		shutdown := testkit.Go(func() error { return r.server.Shutdown(testkit.Context(t)) })
		testkit.Await(t, notified)
		seen := []any{testkit.Await(t, r.served), idle.reply(), partial.reply()}
		testkit.Quiet(t, shutdown, "Shutdown's return")
		release()
		late := testkit.ListenNet(t, "tcp")
		return append(seen, busy.reply(), testkit.Await(t, shutdown), busy.history(), idle.history(), partial.history(),
			testkit.Await(t, r.serve(late)), errors.Is(late.Close(), net.ErrClosed))
	})
}

func TestConnectionsOutliveTheirListener(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		other := testkit.ListenNet(t, "tcp")
		r.start()
		otherServed := r.serve(other)
		first, second := r.dialIdle(), r.dialTo(other)
		seen := []any{second.ask(get("/other"))}
		require.NoError(t, r.ln.Close())
		seen = append(seen, errors.Is(testkit.Await(t, r.served), net.ErrClosed), first.ask(get("/still")))
		first.goQuiet()
		second.goQuiet()
		return append(seen, r.server.Shutdown(testkit.Context(t)), testkit.Await(t, otherServed), first.history(), second.history())
	})
}

func TestNothingIsLeftOfAServerThatIsNeverShutDown(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, false)
	r.ln = testkit.ListenNet(t, "tcp")
	served := testkit.Go(func() error { return nethttp.Serve(r.server, r.ln) })
	require.NoError(t, r.dialIdle().Close())
	require.NoError(t, r.ln.Close())
	require.ErrorIs(t, testkit.Await(t, served), net.ErrClosed)
}

func TestClientDisconnects(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		begun := make(chan struct{}, 1)
		r.mux.HandleFunc("/wait", func(w http.ResponseWriter, q *http.Request) {
			begun <- struct{}{}
			<-q.Context().Done()
			describe(w, q)
		})
		reset, halfClosed, cancelled := r.start().dialIdle(), r.dialIdle(), r.dialIdle()
		testkit.Reset(t, reset.tcp)

		halfClosed.send(get("/wait"))
		testkit.CloseWrite(t, halfClosed.tcp)
		testkit.Await(t, begun)

		cancelled.send(get("/wait"))
		testkit.Await(t, begun)
		testkit.Reset(t, cancelled.tcp)
		return []any{reset.history(), halfClosed.reply(), halfClosed.history(), isOver(cancelled.history())}
	})
}

// Frameworks tell a client that has left from a fault of their own by this type.
func TestWriteToAClientThatHasLeftIsAnOpError(t *testing.T) {
	chunk := make([]byte, 8<<10)
	for name, write := range map[string]func(io.Writer) error{
		"Write": func(w io.Writer) error { _, err := w.Write(chunk); return err },
		"ReadFrom": func(w io.Writer) error {
			_, err := io.Copy(w, struct{ io.Reader }{bytes.NewReader(chunk)})
			return err
		},
	} {
		write := write
		t.Run(name, func(t *testing.T) {
			compare(t, func(t *testing.T, r *rig) []any {
				failed := make(chan error, 1)
				r.mux.HandleFunc("/endless", func(w http.ResponseWriter, q *http.Request) {
					w.Header().Set("Content-Length", "1000000000") // a chunked reply never uses ReadFrom
					err := write(w)
					for <-q.Context().Done(); err == nil; {
						err = write(w)
					}
					failed <- err
				})
				c := r.start().dial()
				c.send(get("/endless"))
				testkit.Expect(t, c.in, "HTTP/1.1 200")
				testkit.Reset(t, c.tcp)
				var op *net.OpError
				require.ErrorAs(t, testkit.Await(t, failed), &op)
				return []any{op.Net, op.Addr.String() == c.LocalAddr().String(), op.Timeout()}
			})
		})
	}
}

// This is how a ConnContext learns a peer's credentials, or sets a socket option.
func TestHooksCanReachTheSocket(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		conn := r.start().dialIdle().serverSide()
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn()
		}
		require.Implements(t, (*syscall.Conn)(nil), conn)
		raw, err := conn.(syscall.Conn).SyscallConn()
		require.NoError(t, err)
		reached := false
		require.NoError(t, raw.Control(func(uintptr) { reached = true }))
		return []any{reached}
	})
}

// A handler that stays installed would have netpoll buffer an upload without limit.
func TestSlowHandlerSlowsAnUploadAfterARest(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, false)
	released, release := testkit.Gate(t)
	r.mux.HandleFunc("/upload", func(w http.ResponseWriter, q *http.Request) {
		<-released
		n, _ := io.Copy(io.Discard, q.Body)
		fmt.Fprint(w, n)
	})
	c := r.start().dialIdle()
	const size = 4 << 20
	sent := testkit.WriteInBackground(c, []byte(post("/upload", strings.Repeat("x", size))))
	input := c.serverSide().(netpoll.Connection).Reader()
	testkit.Eventually(t, func() bool { return input.Len() > size/8 }, "input to be buffered")
	pause()
	require.Less(t, input.Len(), size/2)
	release()
	require.NoError(t, testkit.Await(t, sent))
	require.Equal(t, fmt.Sprint("200 ", size), c.reply())
}

// A watchedFile counts the bytes that pass through user space.
type watchedFile struct {
	*os.File
	read *atomic.Int64
}

func (f watchedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	f.read.Add(int64(n))
	return n, err
}

func TestFileAfterARest(t *testing.T) {
	content, path := testkit.Pattern(256<<10), filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	compare(t, func(t *testing.T, r *rig) []any {
		var read atomic.Int64
		r.mux.HandleFunc("/file", func(w http.ResponseWriter, q *http.Request) {
			if file, err := os.Open(path); err == nil {
				defer file.Close()
				http.ServeContent(w, q, "file.txt", time.Time{}, watchedFile{file, &read})
			}
		})
		c := r.start().dialIdle()
		require.True(t, bytes.Equal(append([]byte("200 "), content...), []byte(c.ask(get("/file")))))
		if r.ours && r.clientTLS == nil && runtime.GOOS == "linux" && !testkit.Portable {
			require.Less(t, read.Load(), int64(4<<10))
		}
		c.goQuiet()
		return []any{c.ask(get("/next"))}
	})
}

func TestWrappedConnectionsAreServedAsTheyAre(t *testing.T) {
	type wrapper struct{ net.Conn }
	compare(t, func(t *testing.T, r *rig) []any {
		ln := testkit.WrappingListener(t, func(c net.Conn) net.Conn { return &wrapper{c} })
		r.serve(ln)
		c := r.dialTo(ln)
		return []any{c.ask(get("/a")), c.ask(lastRequest), c.history(), fmt.Sprintf("%T", c.serverSide())}
	})
}

func TestConnectionThatCannotBeAdoptedIsTheOnlyOneLost(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, false)
	var first sync.Once
	r.ln = testkit.WrappingListener(t, func(c net.Conn) net.Conn {
		first.Do(func() { c.Close() })
		return c
	})
	r.serve(r.ln)
	require.Equal(t, "closed", r.dial().reply())
	require.Equal(t, "200 GET /b ", r.dialIdle().ask(get("/b")))
	require.Contains(t, r.logs.String(), "Accept error")
}

func TestNilArgumentsAreRefused(t *testing.T) {
	require.EqualError(t, nethttp.Serve(nil, testkit.ListenNet(t, "tcp")), "nethttp: nil server")
	require.EqualError(t, nethttp.ServeTLS(new(http.Server), nil, "", ""), "nethttp: nil listener")
}

func TestConnFitsItsSizeClass(t *testing.T) {
	require.LessOrEqual(t, int(nethttp.ConnSize), 80)
}
