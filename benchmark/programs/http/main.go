// Http is a net/http hello-world server.
package main

import (
	"io"
	"net/http"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/stream"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	listener := child.Must(stream.Listen(spec.Network, spec.Addr))
	child.Serve(func() error { return http.Serve(listener, http.HandlerFunc(greet)) })
}

func greet(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, work.Greeting) // the load notices a failure
}
