package load

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func TestOnlyTheDateMayDiffer(t *testing.T) {
	const date = "Mon, 02 Jan 2006 15:04:05 GMT"
	want := []byte("HTTP/1.1 200 OK\r\nDate: " + date + "\r\n\r\nhello\n")
	start := bytes.Index(want, []byte(date))
	for changed := range want {
		for cut := range want {
			got := slices.Clone(want)
			got[changed] ^= 1
			passed := checkOrdered(got[:cut], want, dateFromEnd(want)) == nil && checkOrdered(got[cut:], want[cut:], dateFromEnd(want)) == nil
			require.Equal(t, start <= changed && changed < start+len(date), passed, "byte %d, cut at %d", changed, cut)
		}
	}
}

// serveRoom sends each message to the members, and passes the last two copies through change.
func serveRoom(t *testing.T, spec work.Spec, change func([]byte)) work.Spec {
	joined := make(chan *websocket.Conn, 1+spec.Conns)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		defer c.Close()
		joined <- c
		for members := []*websocket.Conn(nil); ; {
			kind, message, err := c.ReadMessage()
			if err != nil {
				return
			}
			for len(members) < cap(joined) {
				members = append(members, <-joined)
			}
			for i, member := range members {
				if i == len(members)-2 { // one of the last two is surely the load's
					change(message)
				}
				_ = member.WriteMessage(kind, message) // the connection that sampled the handshake has gone
			}
		}
	}))
	t.Cleanup(server.Close)
	spec.Network, spec.Addr = "tcp", strings.TrimPrefix(server.URL, "http://")
	return spec
}

func TestEveryDeliveryIsCheckedAndCounted(t *testing.T) {
	for _, size := range []int{100, 256, 1 << 16} {
		spec := work.Spec{Protocol: work.Room, Conns: 3, Size: size, Depth: 2}
		l, err := Connect(serveRoom(t, spec, func([]byte) {}))
		require.NoError(t, err)
		result, err := l.Run(1)
		l.Close()
		require.NoError(t, err)
		require.Equal(t, 3*2, result.Requests)
	}

	_, err := Connect(serveRoom(t, work.Spec{Protocol: work.Room, Conns: 3, Size: 100}, func(m []byte) { m[99] ^= 1 }))
	require.ErrorIs(t, err, work.ErrCorrupt)
}
