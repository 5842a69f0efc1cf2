// Package netecho is the echo server as package net would have it: a goroutine per connection, and bufio.
package netecho

import (
	"bufio"
	"io"
	"net"
	"slices"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// Serve calls handle, on a new goroutine, for each connection until the trial ends.
// A handler's error is the load's to notice.
func Serve(listener net.Listener, handle func(net.Conn) error) {
	child.Serve(func() error {
		for {
			c, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer c.Close()
				_ = handle(c)
			}()
		}
	})
}

// Handler echoes frames, and flushes when no further request is buffered.
func Handler(spec work.Spec) func(net.Conn) error {
	task := child.Must(spec.Task())
	return func(c net.Conn) error {
		r, w := bufio.NewReader(c), bufio.NewWriter(c)
		var frame []byte
		for {
			prefix, err := r.Peek(work.PrefixSize)
			if err != nil {
				return err
			}
			size := work.FrameSize(prefix)
			frame = slices.Grow(frame[:0], size)[:size]
			if _, err := io.ReadFull(r, frame); err != nil {
				return err
			}
			child.Check(task(frame))
			if _, err = w.Write(frame); err == nil && r.Buffered() == 0 {
				err = w.Flush()
			}
			if err != nil {
				return err
			}
		}
	}
}
