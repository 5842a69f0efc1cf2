// Package buffer provides byte queues on chains of pooled blocks.
//
// A [Reader] is the consuming end of a chain and a [Writer] is the end that a
// user writes to. They are put together in three ways:
//
//   - An [Input] is a Reader that is filled from a [Source], such as a socket.
//   - An [Output] is a Writer that is emptied into a socket.
//   - A [Pipe] is a Writer and a Reader on one chain.
//
// A [Queue] holds output that nobody is waiting to see sent, and a [Log] feeds the
// same messages to many Queues.
//
// Nothing here takes a lock or waits. The zero value of each type is an empty queue.
package buffer

import (
	"errors"
	"fmt"
	"unsafe"
)

// maxSizeHint bounds the block that is allocated for bytes that are only expected.
const maxSizeHint = 8 << 20

// ErrTooLarge is a length that exceeds a limit.
var ErrTooLarge = errors.New("netpoll: message too large")

// TooLarge returns [ErrTooLarge] with the figures.
func TooLarge(size int64, limit int) error {
	return fmt.Errorf("%w: needs %d bytes, and the limit is %d", ErrTooLarge, size, limit)
}

// OwnedString turns p, which nothing else refers to, into a string.
func OwnedString(p []byte) string { return unsafe.String(unsafe.SliceData(p), len(p)) }

// ReadOnlyBytes returns the memory of s, which must not be written to.
func ReadOnlyBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
