package nethttp

import (
	"crypto/tls"
	"net"
	"unsafe"
)

// Patience is how long a connection is idle before its first rest.
const Patience = minPatience

// IsResting reports whether the connection that a hook knows as nc is at rest,
// which by design nothing public tells.
func IsResting(nc net.Conn) bool {
	if secure, ok := nc.(*tls.Conn); ok {
		nc = secure.NetConn()
	}
	c, ok := nc.(*conn)
	return ok && c.phase.Load() == resting
}

// ConnSize is what this package adds to each connection.
const ConnSize = unsafe.Sizeof(conn{})
