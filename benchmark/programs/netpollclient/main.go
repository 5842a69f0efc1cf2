// Netpollclient is the echo client on this library or, under the build tag upstream, on cloudwego/netpoll.
package main

import (
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/clients"
	"github.com/netpoll/netpoll/benchmark/internal/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/netpollecho"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	clients.Main(spec, func() clients.Client {
		c := child.Must(netpoll.DialConnection(spec.Network, spec.Addr, 10*time.Second))
		if spec.Timeouts {
			child.Check(c.SetReadTimeout(time.Minute))
			child.Check(c.SetWriteTimeout(time.Minute))
		}
		r, w := c.Reader(), c.Writer()
		return clients.Client{Closer: c, Exchange: func(frame []byte) error {
			child.Check(netpollecho.Put(w, frame))
			child.Check(w.Flush())
			child.Check(work.Check(child.Must(netpollecho.NextFrame(r)), frame))
			return r.Release()
		}}
	})
}
