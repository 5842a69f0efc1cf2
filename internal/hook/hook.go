// Package hook lets this module's other packages reach what the root package does not export.
package hook

import "net"

// Abandon closes one of our connections for the given cause, after output that was
// promised to the peer has been dropped: a TCP peer sees a reset and not a clean
// end. It leaves any other connection alone. The root package sets it.
var Abandon func(conn net.Conn, cause error)
