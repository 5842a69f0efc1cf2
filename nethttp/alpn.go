//go:build go1.24

package nethttp

import (
	"net/http"
	"slices"
)

// nextProtos makes offered agree with the versions of HTTP that the server
// speaks, as its ServeTLS does. HTTP/2 must have been set up.
func nextProtos(server *http.Server, offered []string) []string {
	http1, http2 := true, server.TLSNextProto["h2"] != nil
	if server.Protocols != nil {
		http1, http2 = server.Protocols.HTTP1(), server.Protocols.HTTP2()
	}
	offer := func(proto string, spoken bool) {
		if !spoken {
			offered = slices.DeleteFunc(offered, func(p string) bool { return p == proto })
		} else if !slices.Contains(offered, proto) {
			offered = append(offered, proto)
		}
	}
	offer("h2", http2)
	offer("http/1.1", http1)
	return offered
}
