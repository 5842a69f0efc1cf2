//go:build !netpoll_debug

package sys

// Fault says how much of size a call may move, or how it must fail. Only debug
// builds inject faults.
func Fault(_ Call, size int) (int, error) { return size, nil }
