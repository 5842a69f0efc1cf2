// Package netpollecho is the echo server that this library and upstream both run.
package netpollecho

import (
	"context"
	"net"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpoll"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// Serve runs an event loop until the trial ends.
func Serve(spec work.Spec, handler netpoll.OnRequest, options ...netpoll.Option) {
	var listener net.Listener
	if spec.NetListen {
		listener = child.Must(net.Listen(spec.Network, spec.Addr))
	} else {
		listener = child.Must(netpoll.CreateListener(spec.Network, spec.Addr))
	}
	loop := child.Must(netpoll.NewEventLoop(handler, options...))
	child.Serve(func() error { return loop.Serve(listener) })
}

// Handler echoes one frame a call.
func Handler(spec work.Spec) netpoll.OnRequest {
	task := child.Must(spec.Task())
	return func(_ context.Context, c netpoll.Connection) error {
		if spec.Timeouts {
			child.Check(c.SetReadTimeout(time.Minute))
			child.Check(c.SetWriteTimeout(time.Minute))
		}
		r, w := c.Reader(), c.Writer()
		frame, err := NextFrame(r)
		if err != nil {
			return err
		}
		child.Check(task(frame))
		if err := Put(w, frame); err != nil {
			return err
		}
		if err := r.Release(); err != nil {
			return err
		}
		if spec.FlushEach || r.Len() == 0 {
			return w.Flush()
		}
		return nil
	}
}

// NextFrame waits for a frame and consumes it.
func NextFrame(r netpoll.Reader) ([]byte, error) {
	prefix, err := r.Peek(work.PrefixSize)
	if err != nil {
		return nil, err
	}
	return r.Next(work.FrameSize(prefix))
}

// Put copies frame into w.
func Put(w netpoll.Writer, frame []byte) error {
	out, err := w.Malloc(len(frame))
	copy(out, frame)
	return err
}
