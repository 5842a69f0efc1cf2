//go:build !go1.24

package nethttp

import (
	"net/http"
	"slices"
)

// nextProtos adds HTTP/1.1 to offered, as the server's ServeTLS does. Setting up HTTP/2 has added that.
func nextProtos(_ *http.Server, offered []string) []string {
	if !slices.Contains(offered, "http/1.1") {
		offered = append(offered, "http/1.1")
	}
	return offered
}
