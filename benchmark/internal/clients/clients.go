// Package clients is a load with a goroutine per connection. It serves where the client is the
// contestant, and where the protocol needs a library: TLS and gRPC.
package clients

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// A Client is one connection. Exchange makes a request on it and checks the reply.
type Client struct {
	io.Closer
	Exchange func(frame []byte) error
}

// Main opens every connection of spec, makes one request on each, and then runs the load on demand.
func Main(spec work.Spec, dial func() Client) {
	frames := spec.Volleys()
	all := make([]Client, spec.Idle+spec.Conns)
	for i := range all {
		all[i] = dial()
		child.Check(all[i].Exchange(frames[0]))
	}
	child.Load(func(d time.Duration) (child.Result, error) {
		var (
			requests, steady atomic.Int64
			settled, stop    atomic.Bool
			running          sync.WaitGroup
		)
		start := time.Now()
		for i := spec.Idle; i < len(all); i++ {
			running.Go(func() {
				n, counted := 0, 0
				for ; n == 0 || !stop.Load(); n++ {
					if spec.Redial {
						child.Check(all[i].Close())
						all[i] = dial()
					}
					child.Check(all[i].Exchange(frames[(i+n)%len(frames)]))
					if settled.Load() {
						counted++
					}
				}
				requests.Add(int64(n))
				steady.Add(int64(counted))
			})
		}
		time.Sleep(child.Settling(d))
		settled.Store(true)
		settledAt := time.Now()
		time.Sleep(d - child.Settling(d))
		stop.Store(true)
		running.Wait()
		return child.Result{
			Requests: int(requests.Load()), Elapsed: time.Since(start),
			Rate: float64(steady.Load()) / time.Since(settledAt).Seconds(),
		}, nil
	})
}
