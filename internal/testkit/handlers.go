package testkit

import (
	"context"
	"errors"

	"github.com/netpoll/netpoll"
)

// ConsumeNothing is a handler that leaves its input.
func ConsumeNothing(context.Context, netpoll.Connection) error { return nil }

// ConsumeAll is a handler that drops whatever is buffered.
func ConsumeAll(_ context.Context, c netpoll.Connection) error {
	if err := c.Reader().Skip(c.Reader().Len()); err != nil {
		return err
	}
	return c.Reader().Release()
}

// EchoOneFrame is a handler that sends back the frame it was called for.
func EchoOneFrame(_ context.Context, c netpoll.Connection) error {
	return ReplyWith(c, netpoll.FrameSize(c))
}

// StuckOn is a handler that waits for gate, then echoes.
func StuckOn(gate <-chan struct{}) netpoll.OnRequest {
	return func(ctx context.Context, c netpoll.Connection) error {
		<-gate
		return Echo(ctx, c)
	}
}

// ReplyWith echoes the next n bytes through Flush.
func ReplyWith(c netpoll.Connection, n int) error {
	p, err := c.Reader().Next(n)
	if err != nil {
		return err
	}
	return errors.Join(FlushBytes(c, p), c.Reader().Release())
}

// ByLine frames the input at each newline.
var ByLine = netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")})

// FramerFunc is a function that acts as a Framer.
type FramerFunc func(data []byte, scanned int) (int, error)

// FrameSize calls f.
func (f FramerFunc) FrameSize(data []byte, scanned int) (int, error) { return f(data, scanned) }
