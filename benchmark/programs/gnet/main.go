// Gnet is the echo server on gnet.
package main

import (
	"log"
	"sync"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	log.Fatal(gnet.Run(&server{}, spec.Network+"://"+spec.Addr, gnet.WithMulticore(true), gnet.WithLogger(quiet{logging.GetDefaultLogger()})))
}

// quiet keeps gnet's greeting off the standard output, which carries reports.
type quiet struct{ logging.Logger }

func (quiet) Infof(string, ...any) {}

type server struct{ gnet.BuiltinEventEngine }

func (*server) OnBoot(gnet.Engine) gnet.Action {
	go child.Wait()
	return gnet.None
}

var replies = sync.Pool{New: func() any { return new([]byte) }}

// OnTraffic answers all the whole frames with one write.
func (*server) OnTraffic(c gnet.Conn) gnet.Action {
	out := replies.Get().(*[]byte)
	defer replies.Put(out)
	*out = (*out)[:0]
	for c.InboundBuffered() >= work.PrefixSize {
		size := work.FrameSize(child.Must(c.Peek(work.PrefixSize)))
		if c.InboundBuffered() < size {
			break
		}
		*out = append(*out, child.Must(c.Peek(size))...)
		child.Must(c.Discard(size))
	}
	if len(*out) > 0 {
		if _, err := c.Write(*out); err != nil {
			return gnet.Close
		}
	}
	return gnet.None
}
