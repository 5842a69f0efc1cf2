package netpoll

// A Reader reads without copying. When too few bytes are buffered, a
// [Connection] waits for more and a [LinkBuffer] fails. A call that fails
// consumes nothing, except for Until on a Connection. A length of zero or less
// gives an empty result and no error.
//
// One goroutine at a time may use a Reader, while another uses the [Writer].
type Reader interface {
	// Next consumes n bytes and returns them in one piece. They are on loan
	// until Release or Slice, after which their memory may hold another
	// connection's data. Further reads do not end the loan, nor does closing a
	// Connection. To keep the bytes, copy them or use ReadBinary.
	Next(n int) (p []byte, err error)

	// Peek is Next without consuming.
	Peek(n int) (buf []byte, err error)

	// Skip consumes n bytes.
	Skip(n int) (err error)

	// Until is Next up to and including delim. If it fails on a Connection, it
	// consumes and returns all that is buffered, along with the error.
	Until(delim byte) (line []byte, err error)

	// ReadString consumes n bytes and returns a copy that the caller owns.
	ReadString(n int) (s string, err error)

	// ReadBinary consumes n bytes and returns a copy that the caller owns.
	ReadBinary(n int) (p []byte, err error)

	// ReadByte consumes one byte.
	ReadByte() (b byte, err error)

	// Slice moves n bytes to a new read-only *LinkBuffer, and then does what
	// Release does. They are copied only if they would keep a far larger block
	// alive. The result outlives this Reader and may go to another goroutine. Its
	// memory is reused once it is read and released, or closed.
	Slice(n int) (r Reader, err error)

	// Release ends the loan of every slice handed out so far, and frees the
	// consumed bytes. Unread bytes stay.
	Release() (err error)

	// Len returns the number of unread bytes buffered now. It never waits, and
	// any goroutine may call it.
	Len() (length int)
}

// A Writer gathers output without copying it. What is written is pending until Flush.
//
// One goroutine at a time may use a Writer, while another uses the [Reader].
type Writer interface {
	// Malloc adds n pending bytes, at most 1 GiB, and returns them in one piece,
	// zeroed. They stay in place and writable until Flush. A Connection's Write
	// flushes too, so it must not run while they are still being filled.
	Malloc(n int) (buf []byte, err error)

	// WriteString is WriteBinary for a string.
	WriteString(s string) (n int, err error)

	// WriteBinary adds b to the pending bytes. Above [BinaryInplaceThreshold] it
	// aliases b, which must then stay unchanged: on a Connection until Flush
	// returns, on a LinkBuffer until it is read and released.
	WriteBinary(b []byte) (n int, err error)

	// WriteByte adds one pending byte.
	WriteByte(b byte) (err error)

	// WriteDirect inserts p, aliased whatever its size, before the last
	// remainCap pending bytes. Slices from Malloc stay writable on both sides.
	WriteDirect(p []byte, remainCap int) error

	// MallocAck keeps the first n pending bytes and drops the rest.
	MallocAck(n int) (err error)

	// Append moves the unread and pending bytes of w, a *LinkBuffer, to the end,
	// and leaves w empty. The pending ones stay in place, and only they add to
	// MallocLen. The unread ones move as they do in Slice.
	Append(w Writer) (err error)

	// Flush commits the pending bytes. A LinkBuffer makes them readable. A
	// Connection returns once the kernel has them all; after a timeout the rest
	// stay queued, in the connection's own memory, for the next Flush or Write.
	Flush() (err error)

	// MallocLen returns the number of pending bytes.
	MallocLen() (length int)
}

// A ReadWriter is both a [Reader] and a [Writer].
type ReadWriter interface {
	Reader
	Writer
}
