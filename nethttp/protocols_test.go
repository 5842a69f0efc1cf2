//go:build go1.24

package nethttp_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestProtocolsDecideWhatIsOffered(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("HTTP/2 ", http2), func(t *testing.T) {
			testkit.CheckLeaks(t)
			compareOn(t, true, func(_ *testing.T, r *rig) []any {
				r.server.TLSConfig.NextProtos, r.server.Protocols = []string{"h2", "http/1.1"}, new(http.Protocols)
				r.server.Protocols.SetHTTP1(!http2)
				r.server.Protocols.SetHTTP2(http2)
				return negotiate(r)
			})
		})
	}
}

func TestUnencryptedHTTP2BesideRestingHTTP1(t *testing.T) {
	testkit.CheckLeaks(t)
	compareOn(t, false, func(t *testing.T, r *rig) []any {
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		both := *transport.Protocols
		both.SetHTTP1(true)
		r.server.Protocols = &both
		require.Equal(t, "200 GET /b ", r.start().dialIdle().ask(get("/b")))
		seen := fetchTwice(r, transport, "http")
		require.Equal(t, "HTTP/2.0false true", seen[0])
		return seen
	})
}
