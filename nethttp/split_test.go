package nethttp_test

import (
	"context"
	"io"
	"math/rand"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/nethttp"
)

const lastRequest = "GET /end HTTP/1.0\r\n\r\n"

// pipeline returns requests that end in every way that a request can, in a seeded order.
func pipeline(random *rand.Rand) []string {
	requests := []string{
		get("/a"),
		post("/b", "body"),
		post("/c", "") + "\r\n", // which net/http lets pass, after a POST
		"PUT /d HTTP/1.1\nHost:\nTransfer-Encoding: chunked\n\n1\r\nx\r\n0\r\nT: v\r\n\r\n",
		"OPTIONS * HTTP/1.1\nHost:\n\n",
	}
	random.Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	return append(requests, lastRequest)
}

var dateLine = regexp.MustCompile("Date: .*\n")

// replay sends text on a connection for each list of cuts, with a pause at each
// cut, and returns all that each connection received and all that the hooks heard.
func replay(r *rig, text string, cutLists [][]int) (transcripts []any) {
	clients, received := make([]*client, len(cutLists)), make([]<-chan string, len(cutLists))
	for i := range cutLists {
		c, cuts := r.dial(), cutLists[i]
		clients[i], received[i] = c, testkit.Go(func() string {
			from := 0
			for _, cut := range cuts {
				c.send(text[from:cut])
				from = cut
				pause()
			}
			c.send(text[from:])
			all, _ := io.ReadAll(c.in) // a failure shows as a reply that is missing
			return dateLine.ReplaceAllString(string(all), "")
		})
	}
	for i, c := range clients {
		all := testkit.Await(r.t, received[i])
		require.True(r.t, strings.HasSuffix(all, "GET /end "), "cut at %v of %q, the replies were %q", cutLists[i], text, all)
		transcripts = append(transcripts, all+c.history())
	}
	return transcripts
}

func TestPipelineSplitAtEveryByte(t *testing.T) {
	text := strings.Join(pipeline(rand.New(rand.NewSource(1))), "")
	var cutLists [][]int
	for cut := 1; cut < len(text); cut++ {
		cutLists = append(cutLists, []int{cut})
	}
	compare(t, func(_ *testing.T, r *rig) (transcripts []any) {
		r.start()
		for rest := cutLists; len(rest) > 0; { // in batches, so that handshakes do not crowd out the pauses
			n := min(len(rest), 80)
			transcripts, rest = append(transcripts, replay(r, text, rest[:n])...), rest[n:]
		}
		return transcripts
	})
}

// Here a split follows a rest, and the deadlines that net/http sets are not zero.
func TestPipelineSplitAfterARest(t *testing.T) {
	random := rand.New(rand.NewSource(2))
	requests := pipeline(random)
	text := get("/first") + strings.Join(requests, "")
	cutLists := make([][]int, 40)
	for i := range cutLists {
		first := len(get("/first"))
		cutLists[i] = []int{first, first + random.Intn(len(text)-first), first + random.Intn(len(text)-first)}
		slices.Sort(cutLists[i])
	}
	compare(t, func(_ *testing.T, r *rig) []any {
		r.server.ReadTimeout, r.server.ReadHeaderTimeout, r.server.IdleTimeout = 3*testkit.Hang, 2*testkit.Hang, 4*testkit.Hang
		return replay(r.start(), text, cutLists)
	})
}

func TestRestsAfterEveryKindOfRequest(t *testing.T) {
	compare(t, func(_ *testing.T, r *rig) (replies []any) {
		r.start()
		requests := pipeline(rand.New(rand.NewSource(3)))
		clients := make([]*client, len(requests))
		for i, request := range requests {
			if strings.HasPrefix(request, "POST /c") {
				request = strings.TrimSuffix(request, "\r\n")
			}
			clients[i] = r.dial()
			replies = append(replies, clients[i].ask(request))
		}
		for _, c := range clients {
			c.goQuiet()
			replies = append(replies, c.ask(get("/next")))
		}
		return replies
	})
}

func TestByteFromTheBackgroundReadKeepsItAwake(t *testing.T) {
	compare(t, func(t *testing.T, r *rig) []any {
		begun, begin := testkit.Gate(t)
		released, release := testkit.Gate(t)
		r.mux.HandleFunc("/slow", func(http.ResponseWriter, *http.Request) { begin(); <-released })
		c, next := r.start().dial(), get("/next")
		c.send(get("/slow"))
		testkit.Await(t, begun)
		c.send(next[:1])
		pause()
		release()
		first := c.reply()
		pause()
		require.False(t, nethttp.IsResting(c.serverSide()))
		return []any{first, c.ask(next[1:])}
	})
}

func TestBlankLineAfterARestPassesOnlyBehindAPost(t *testing.T) {
	compare(t, func(_ *testing.T, r *rig) (replies []any) {
		r.start()
		for _, before := range [][]string{{post("/", "x")}, {get("/")}, {post("/", ""), "OPTIONS * HTTP/1.1\nHost:\n\n"}} {
			c := r.dial()
			for _, request := range before {
				c.ask(request)
			}
			c.goQuiet()
			replies = append(replies, c.ask("\r\n"+lastRequest), c.history())
		}
		return replies
	})
}

func TestPartOfATLSRecordOutlastsARest(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, true).start()
	c := r.dial()
	wire := &testkit.ShapedWire{Conn: c.tcp}
	secure := tlsOver(c, wire)
	require.Equal(t, "200 GET /a ", c.ask(get("/a")))
	record := wire.Record(t, secure, get("/b"))
	c.goQuiet()
	testkit.Send(t, c.tcp, record[:len(record)/2])
	pause()
	c.goQuiet()
	testkit.Send(t, c.tcp, record[len(record)/2:])
	require.Equal(t, "200 GET /b ", c.reply())
}

// Here net/http seems to set a deadline more than it does, to the connection in memory that tests the proof.
func TestNothingRestsIfTheProofFailsItsTest(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRig(t, true, false)
	var meddle sync.Once
	r.server.BaseContext = func(net.Listener) context.Context {
		meddle.Do(func() {
			hook := r.server.ConnState
			r.server.ConnState = func(c net.Conn, state http.ConnState) {
				if hook(c, state); c.LocalAddr().Network() == "nethttp" {
					_ = c.SetReadDeadline(time.Time{})
				}
			}
		})
		return context.Background()
	}
	c := r.start().dial()
	require.Equal(t, "200 GET /a ", c.ask(get("/a")))
	testkit.Eventually(t, func() bool { return strings.Contains(r.logs.String(), "will keep their goroutines") }, "the warning")
	require.Equal(t, "200 GET /b ", c.ask(get("/b")))
	pause()
	require.False(t, nethttp.IsResting(c.serverSide()))
	require.Equal(t, "200 GET /c ", c.ask(get("/c")))
	require.Equal(t, 1, strings.Count(r.logs.String(), "\n"))
}
