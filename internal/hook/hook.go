// Package hook lets this module's other packages reach what the root package does not export.
package hook

import (
	"net"

	"github.com/netpoll/netpoll/internal/clock"
)

// A Flusher is a connection's Writer.
type Flusher interface{ Flush() error }

// FlushOrQueue is w.Flush, except that on one of our connections it leaves what the
// socket has no room for in the connection's queue, and reports whether it did.
// While that would pass the queue's limit it waits for a peer that keeps reading,
// until giveUp. Then it resets the connection. The root package sets it.
var FlushOrQueue func(w Flusher, giveUp clock.Instant) (queued bool, err error)

// Abandon closes one of our connections for the given cause, after output that was
// promised to the peer has been dropped: a TCP peer sees a reset and not a clean
// end. It leaves any other connection alone. The root package sets it.
var Abandon func(conn net.Conn, cause error)
