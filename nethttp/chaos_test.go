package nethttp_test

import (
	"fmt"
	"math/rand"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
	"github.com/netpoll/netpoll/nethttp"
)

// TestChaos has requests, closes, timeouts and the server's end arrive around the
// moment when connections rest. NETPOLL_SOAK makes it go on with further seeds.
func TestChaos(t *testing.T) {
	soak, _ := time.ParseDuration(os.Getenv("NETPOLL_SOAK"))
	for first, end := int64(0), time.Now().Add(soak); first == 0 || time.Now().Before(end); first += 8 {
		t.Run(fmt.Sprint("from seed ", first), func(t *testing.T) {
			testkit.CheckLeaks(t)
			runs := map[string]func(*testing.T){}
			for seed := first; seed < first+8; seed++ {
				seed := seed
				runs[fmt.Sprint(seed)] = func(t *testing.T) { chaos(t, seed) }
			}
			together(t, runs)
		})
	}
}

func chaos(t *testing.T, seed int64) {
	random := rand.New(rand.NewSource(seed))
	r, calm := newRig(t, true, seed%2 == 1), seed%4 < 2 // a calm server drops no connection
	r.mux.HandleFunc("/hijack", func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
			conn.Close()
		}
	})
	r.mux.HandleFunc("/abort", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	if !calm {
		r.server.IdleTimeout = nethttp.Patience * 3 / 2
	}
	r.start()

	clients := make([]*client, 24)
	for i := range clients { // all before any closes, so that no two share an address
		clients[i] = r.dial()
	}
	results := make([]<-chan error, len(clients))
	for i := range results {
		c, own := clients[i], rand.New(rand.NewSource(random.Int63()))
		results[i] = testkit.Go(func() error { return misbehave(c, own, calm) })
	}
	stop := func() error { return r.server.Shutdown(testkit.Context(t)) }
	if seed%8 >= 4 {
		stop = r.server.Close
	}
	if !calm {
		nearRest(random)
		nearRest(random)
		r.server.SetKeepAlivesEnabled(random.Intn(2) == 0)
		r.server.SetKeepAlivesEnabled(true)
		nearRest(random)
		require.NoError(t, stop())
	}
	for _, result := range results {
		require.NoError(t, testkit.Await(t, result))
	}
	require.NoError(t, stop())
	require.Equal(t, http.ErrServerClosed, testkit.Await(t, r.served))

	var histories []string
	testkit.Eventually(t, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		histories = nil
		for _, rec := range r.records {
			if histories = append(histories, strings.Join(rec.events, " ")); !isOver(histories[len(histories)-1]) {
				return false
			}
		}
		return true
	}, "every connection's last state")
	for _, history := range histories {
		require.Regexp(t, "^context new( active idle)*( closed| active closed| active hijacked)$", history)
	}
	require.NotContains(t, r.logs.String(), "panic")
}

// nearRest sleeps for about as long as a connection takes to rest.
func nearRest(random *rand.Rand) {
	time.Sleep(nethttp.Patience*3/4 + time.Duration(random.Int63n(int64(nethttp.Patience))))
}

// misbehave makes some requests, each cut in two, and then leaves in one way or another.
func misbehave(c *client, random *rand.Rand, calm bool) error {
	for n := 1 + random.Intn(3); n > 0; n-- {
		body := fmt.Sprint(random.Int63())
		request, want := post("/", body), "200 POST / "+body
		cut := random.Intn(2) * random.Intn(len(request))
		c.send(request[:cut])
		if cut > 0 {
			nearRest(random)
		}
		switch got := c.ask(request[cut:]); {
		case got == want:
		// A server that is being closed may still say that it got only part of a request.
		case !calm && (got == "closed" || strings.HasPrefix(got, "400") || strings.HasSuffix(got, "true")):
			return nil
		default:
			return fmt.Errorf("got %q in place of %q", got, want)
		}
		nearRest(random)
	}
	switch random.Intn(6) {
	case 0:
		c.Close()
	case 1:
		_ = c.tcp.(interface{ SetLinger(int) error }).SetLinger(0)
		c.tcp.Close()
	case 2:
		c.send(get("/hijack"))
	case 3:
		c.send(get("/abort"))
	case 4:
		c.serverSide().Close()
	}
	return nil
}
