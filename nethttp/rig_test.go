package nethttp_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/nethttp"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A rig is one http.Server, served by this package or by package net, with a
// record of what its hooks have heard. A test sets server's fields, and calls start.
type rig struct {
	t         *testing.T
	server    *http.Server
	mux       *http.ServeMux
	ours      bool
	clientTLS *tls.Config // nil for plain HTTP
	ln        net.Listener
	served    <-chan error
	logs      testLog

	mu      sync.Mutex
	records map[string]*record // by the client's address
}

// A record is what the hooks have heard of one connection. The rig's lock guards it.
type record struct {
	conn   net.Conn
	events []string
}

type testLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *testLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type recordKey struct{}

func newRig(t *testing.T, ours, secure bool) *rig {
	r := &rig{t: t, ours: ours, mux: http.NewServeMux(), records: map[string]*record{}}
	r.mux.HandleFunc("/", describe)
	r.server = &http.Server{
		Handler:  r.mux,
		ErrorLog: log.New(&r.logs, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, recordKey{}, r.note(c, "context"))
		},
		ConnState: func(c net.Conn, state http.ConnState) { r.note(c, state.String()) },
	}
	if secure {
		r.server.TLSConfig, r.clientTLS = testkit.TLSConfigs(t)
		r.clientTLS.CurvePreferences = []tls.CurveID{tls.X25519} // the default costs several times as much
	}
	return r
}

// describe replies with what it was asked.
func describe(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	w.Header()["Date"] = nil
	fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", string(body))
	if err != nil || len(r.Trailer) > 0 {
		fmt.Fprint(w, r.Trailer, err != nil)
	}
}

func (r *rig) note(c net.Conn, event string) *record {
	r.mu.Lock()
	defer r.mu.Unlock()
	rec := r.recordOf(c.RemoteAddr())
	if rec.conn == nil {
		rec.conn = c
	} else if rec.conn != c {
		event += " of another value"
	}
	rec.events = append(rec.events, event)
	return rec
}

func (r *rig) recordOf(client net.Addr) *record {
	if r.records[client.String()] == nil {
		r.records[client.String()] = new(record)
	}
	return r.records[client.String()]
}

func (r *rig) start() *rig {
	r.ln = testkit.ListenNet(r.t, "tcp")
	r.served = r.serve(r.ln)
	return r
}

func (r *rig) serve(ln net.Listener) <-chan error {
	r.t.Cleanup(func() { r.server.Close() })
	secure := r.clientTLS != nil
	return testkit.Go(func() error {
		switch {
		case r.ours && secure:
			return nethttp.ServeTLS(r.server, ln, "", "")
		case r.ours:
			return nethttp.Serve(r.server, ln)
		case secure:
			return r.server.ServeTLS(ln, "", "")
		}
		return r.server.Serve(ln)
	})
}

// compare runs scenario on package net and on this package, plain and under TLS,
// and checks that what it returns is the same on both.
func compare(t *testing.T, scenario func(t *testing.T, r *rig) []any) {
	testkit.CheckLeaks(t)
	together(t, map[string]func(*testing.T){
		"plain": func(t *testing.T) { compareOn(t, false, scenario) },
		"TLS":   func(t *testing.T) { compareOn(t, true, scenario) },
	})
}

func compareOn(t *testing.T, secure bool, scenario func(t *testing.T, r *rig) []any) {
	var want, got []any
	together(t, map[string]func(*testing.T){
		"net":     func(t *testing.T) { want = scenario(t, newRig(t, false, secure)) },
		"nethttp": func(t *testing.T) { got = scenario(t, newRig(t, true, secure)) },
	})
	if !t.Failed() {
		require.Equal(t, want, got)
	}
}

// together runs subtests all at once. They mostly wait, and t.Parallel would run only one for each core.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Add(1)
		go func(name string, test func(*testing.T)) {
			defer running.Done()
			t.Run(name, test)
		}(name, test)
	}
	running.Wait()
}

// A client speaks HTTP/1 by hand.
type client struct {
	net.Conn
	tcp net.Conn
	in  *bufio.Reader
	rig *rig
}

func (r *rig) dial() *client { return r.dialTo(r.ln) }

func (r *rig) dialTo(ln net.Listener) *client {
	c := &client{tcp: testkit.DialNet(r.t, ln.Addr()), rig: r}
	if c.Conn = c.tcp; r.clientTLS != nil {
		c.Conn = tls.Client(c.tcp, r.clientTLS)
	}
	c.in = bufio.NewReader(c.Conn)
	return c
}

// dialIdle returns a client that has made one request and gone quiet. It tries
// again if a short timeout of the server's cuts that request off.
func (r *rig) dialIdle() (c *client) {
	testkit.Eventually(r.t, func() bool {
		c = r.dial()
		return c.ask(get("/first")) == "200 GET /first "
	}, "a first reply")
	c.goQuiet()
	return c
}

func get(target string) string { return "GET " + target + " HTTP/1.1\r\nHost: h\r\n\r\n" }

func post(target, body string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%s", target, len(body), body)
}

// send leaves it to the next read to show a failure.
func (c *client) send(text string) { _, _ = io.WriteString(c.Conn, text) }

func (c *client) ask(request string) string {
	c.send(request)
	return c.reply()
}

// reply returns the next reply's status and body, "closed" if the connection ends first, or "hung".
func (c *client) reply() string {
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return ending(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return ending(err)
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func ending(err error) string {
	if timeout, ok := err.(net.Error); ok && timeout.Timeout() { //nolint:errorlint // it is not wrapped
		return "hung"
	}
	return "closed"
}

// heard returns the server's end of the connection, and what the hooks have heard of it so far.
func (c *client) heard() (net.Conn, string) {
	c.rig.mu.Lock()
	defer c.rig.mu.Unlock()
	rec := c.rig.recordOf(c.LocalAddr())
	return rec.conn, strings.Join(rec.events, " ")
}

func (c *client) serverSide() net.Conn {
	conn, _ := c.heard()
	return conn
}

func isOver(events string) bool {
	return strings.HasSuffix(events, "closed") || strings.HasSuffix(events, "hijacked")
}

// goQuiet waits until the connection rests, or on package net is idle, unless it ends first.
func (c *client) goQuiet() {
	testkit.Eventually(c.rig.t, func() bool {
		conn, events := c.heard()
		return isOver(events) || nethttp.IsResting(conn) || (!c.rig.ours && strings.HasSuffix(events, "idle"))
	}, "the connection to go quiet")
}

// history waits for the connection's end, and returns all that the hooks heard.
func (c *client) history() (events string) {
	testkit.Eventually(c.rig.t, func() bool {
		_, events = c.heard()
		return isOver(events)
	}, "the connection's last state")
	return events
}

// pause is long enough for a connection to rest that should not. A slow machine
// can hide a fault from it, but cannot make a test fail.
func pause() { time.Sleep(6 * nethttp.Patience) }
