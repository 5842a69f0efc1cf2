// Nbio is the echo server on nbio.
package main

import (
	"github.com/lesismal/nbio"
	"github.com/lesismal/nbio/logging"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	logging.SetLevel(logging.LevelNone)
	engine := nbio.NewEngine(nbio.Config{Network: spec.Network, Addrs: []string{spec.Addr}})
	engine.OnData(echo)
	child.Check(engine.Start())
	child.Wait()
}

// echo answers all the whole frames with one write. Only a connection that has been left
// with part of a frame has a buffer of its own.
func echo(c *nbio.Conn, data []byte) {
	held, _ := c.Session().(*[]byte)
	if held != nil && len(*held) > 0 {
		*held = append(*held, data...)
		data = *held
	}
	whole := work.WholeFrames(data)
	if whole > 0 {
		_, _ = c.Write(data[:whole]) // nbio closes the connection on an error
	}
	switch rest := data[whole:]; {
	case held == nil && len(rest) > 0:
		c.SetSession(new(append([]byte(nil), rest...)))
	case held != nil && (whole > 0 || len(*held) == 0):
		*held = append((*held)[:0], rest...)
	}
}
