// Package sys makes the socket calls. Calls that take a descriptor require it
// to be non-blocking, and return bare errnos.
package sys

// A Call names a place where a debug build can inject a fault.
type Call int

// The calls that can be made to fail.
const (
	CallRecv Call = iota
	CallSend
	CallAccept
	CallPollControl
	CallPollWait
)
