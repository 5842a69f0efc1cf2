package netpoll

import (
	"errors"
	"fmt"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/race"
)

// LinkBufferCap is the usual size of the blocks that a Writer allocates for small
// writes. It is a tuning hint: set it before any buffer is in use.
var LinkBufferCap = 4096

func init() { buffer.BlockSize = &LinkBufferCap }

// BinaryInplaceThreshold is the longest input that WriteBinary and WriteString
// copy. They alias anything longer.
const BinaryInplaceThreshold = buffer.MaxCopy

var (
	errNoDelimiter = errors.New("netpoll: link buffer does not hold the delimiter")
	errReadOnly    = errors.New("netpoll: the result of Slice is read-only")
)

// A LinkBuffer is an in-memory [ReadWriter] on a chain of pooled blocks: what is
// written becomes readable at Flush, without a copy. Reads never wait, and fail
// if too few bytes are there. One goroutine may read while one other writes.
//
// The zero value is an empty buffer. One that is dropped without Close is left
// to the collector, along with any slice taken from it.
type LinkBuffer struct {
	// Tests written for cloudwego/netpoll pass a buffer between goroutines with no
	// synchronisation, and count on this lock. It exists only in race builds.
	mu race.Mutex

	pipe buffer.Pipe
}

// UnsafeLinkBuffer is another name for [LinkBuffer].
type UnsafeLinkBuffer = LinkBuffer

// SafeLinkBuffer is another name for [LinkBuffer], whose methods take a lock in race builds.
type SafeLinkBuffer = LinkBuffer

var _ ReadWriter = (*LinkBuffer)(nil)

// NewLinkBuffer returns an empty buffer. A size, if given, is how many bytes
// the caller expects to write; nothing is allocated until the first of them.
func NewLinkBuffer(size ...int) *LinkBuffer {
	b := new(LinkBuffer)
	if len(size) > 0 && size[0] > 0 {
		b.pipe.Expect(size[0])
	} else {
		b.pipe.ExpectLittle() // many buffers hold one short message each
	}
	return b
}

// newSlice returns a read-only buffer that holds the next n bytes of q, which it consumes.
func newSlice(q *buffer.Reader, n int) *LinkBuffer {
	b := new(LinkBuffer)
	b.pipe.InitSlice(q, n)
	return b
}

// Len returns the number of readable bytes.
func (b *LinkBuffer) Len() (length int) { return b.pipe.Len() }

// IsEmpty reports whether Len is zero.
func (b *LinkBuffer) IsEmpty() (ok bool) { return b.Len() == 0 }

func (b *LinkBuffer) require(n int) error {
	if b.pipe.Holds(n) {
		return nil
	}
	return fmt.Errorf("netpoll: link buffer holds %d bytes, not enough for %d", b.Len(), n)
}

// Next consumes n bytes and lends them until Release, Slice or Close.
func (b *LinkBuffer) Next(n int) (p []byte, err error) {
	b.mu.Lock()
	if b.pipe.InWindow(n) {
		p = b.pipe.Lend(n)
		b.pipe.Consume(n)
	} else if err = b.require(n); err == nil {
		p = b.pipe.Next(n)
	}
	b.mu.Unlock()
	return p, err
}

// Peek is Next without consuming.
func (b *LinkBuffer) Peek(n int) (p []byte, err error) {
	b.mu.Lock()
	if b.pipe.InWindow(n) {
		p = b.pipe.Lend(n)
	} else if err = b.require(n); err == nil {
		p = b.pipe.Peek(n)
	}
	b.mu.Unlock()
	return p, err
}

// Skip consumes n bytes.
func (b *LinkBuffer) Skip(n int) (err error) {
	b.mu.Lock()
	if b.pipe.InWindow(n) {
		b.pipe.Consume(n)
	} else if err = b.require(n); err == nil {
		b.pipe.Skip(n, nil)
	}
	b.mu.Unlock()
	return err
}

// Until is Next up to and including delim. Without one it consumes nothing.
func (b *LinkBuffer) Until(delim byte) (line []byte, err error) {
	b.mu.Lock()
	if n, found := b.pipe.Find(delim, 0); found {
		line = b.pipe.Next(n)
	} else {
		err = errNoDelimiter
	}
	b.mu.Unlock()
	return line, err
}

// ReadString consumes n bytes and returns a copy of them.
func (b *LinkBuffer) ReadString(n int) (s string, err error) {
	p, err := b.ReadBinary(n)
	return buffer.OwnedString(p), err
}

// ReadBinary consumes n bytes and returns a copy of them.
func (b *LinkBuffer) ReadBinary(n int) (p []byte, err error) {
	b.mu.Lock()
	if err = b.require(n); err == nil {
		p = b.pipe.Clone(n)
	}
	b.mu.Unlock()
	return p, err
}

// ReadByte consumes one byte.
func (b *LinkBuffer) ReadByte() (c byte, err error) {
	b.mu.Lock()
	if b.pipe.Holds(1) {
		c = b.pipe.NextByte()
	} else {
		err = b.require(1)
	}
	b.mu.Unlock()
	return c, err
}

// Slice moves n bytes to a new read-only *LinkBuffer, and then does what Release
// does. See [Reader].
func (b *LinkBuffer) Slice(n int) (r Reader, err error) {
	b.mu.Lock()
	if err = b.require(n); err == nil {
		r = newSlice(&b.pipe.Reader, n)
		b.pipe.Release()
	}
	b.mu.Unlock()
	return r, err
}

// Release ends the loan of every slice handed out, and frees the consumed bytes.
func (b *LinkBuffer) Release() (err error) {
	b.mu.Lock()
	b.pipe.Release()
	b.mu.Unlock()
	return nil
}

// Bytes lends all the readable bytes without consuming them.
func (b *LinkBuffer) Bytes() []byte {
	p, _ := b.Peek(b.Len())
	return p
}

// GetBytes lends the readable bytes as the chunks they lie in, without consuming
// them. It stores at most len(p) chunks in p, or returns them all if p is empty.
func (b *LinkBuffer) GetBytes(p [][]byte) (vs [][]byte) {
	b.mu.Lock()
	vs = b.pipe.Chunks(p[:0], len(p))
	b.mu.Unlock()
	return vs
}

// Malloc adds n pending bytes and returns them, zeroed, to be filled before Flush.
func (b *LinkBuffer) Malloc(n int) (buf []byte, err error) {
	b.mu.Lock()
	buf, err = b.pipe.Malloc(n)
	b.mu.Unlock()
	return buf, err
}

// MallocLen returns the number of pending bytes.
func (b *LinkBuffer) MallocLen() (length int) {
	b.mu.Lock()
	length = b.pipe.Pending()
	b.mu.Unlock()
	return length
}

// MallocAck keeps the first n pending bytes and drops the rest.
func (b *LinkBuffer) MallocAck(n int) (err error) {
	b.mu.Lock()
	err = b.pipe.Keep(n)
	b.mu.Unlock()
	return err
}

// WriteBinary adds p to the pending bytes. Above [BinaryInplaceThreshold] it
// aliases p, which must then stay unchanged until it is read and released.
func (b *LinkBuffer) WriteBinary(p []byte) (n int, err error) {
	b.mu.Lock()
	b.pipe.Write(p)
	b.mu.Unlock()
	return len(p), nil
}

// writeCopy adds a copy of p, whatever its size, to the pending bytes.
func (b *LinkBuffer) writeCopy(p []byte) {
	b.mu.Lock()
	if len(p) > 0 {
		copy(b.pipe.Extend(len(p)), p)
	}
	b.mu.Unlock()
}

// WriteString is WriteBinary for a string.
func (b *LinkBuffer) WriteString(s string) (n int, err error) {
	return b.WriteBinary(buffer.ReadOnlyBytes(s))
}

// WriteByte adds one pending byte.
func (b *LinkBuffer) WriteByte(c byte) (err error) {
	b.mu.Lock()
	b.pipe.Extend(1)[0] = c
	b.mu.Unlock()
	return nil
}

// WriteDirect inserts p, aliased, before the last remainCap pending bytes.
func (b *LinkBuffer) WriteDirect(p []byte, remainCap int) (err error) {
	b.mu.Lock()
	err = b.pipe.Insert(p, remainCap)
	b.mu.Unlock()
	return err
}

// Append is WriteBuffer for a Writer, which must be a *LinkBuffer.
func (b *LinkBuffer) Append(w Writer) (err error) {
	buf, err := asLinkBuffer(w)
	if err != nil {
		return err
	}
	return b.WriteBuffer(buf)
}

// WriteBuffer moves buf's unread and pending bytes to the end of b,
// where they become readable at the next Flush. It leaves buf empty.
func (b *LinkBuffer) WriteBuffer(buf *LinkBuffer) (err error) {
	if buf == b {
		return errors.New("netpoll: a link buffer cannot be appended to itself")
	}
	if buf != nil {
		b.mu.Lock()
		buf.mu.Lock()
		buf.pipe.MoveTo(&b.pipe.Writer)
		buf.mu.Unlock()
		b.mu.Unlock()
	}
	return nil
}

func asLinkBuffer(w Writer) (*LinkBuffer, error) {
	buf, ok := w.(*LinkBuffer)
	if !ok && w != nil {
		return nil, fmt.Errorf("netpoll: Append needs a *LinkBuffer, not a %T", w)
	}
	return buf, nil
}

// appendTo empties b, which may be nil, into a connection's output.
func (b *LinkBuffer) appendTo(out *buffer.Output) {
	if b == nil {
		out.Append(nil)
		return
	}
	b.mu.Lock()
	out.Append(&b.pipe)
	b.mu.Unlock()
}

// Flush makes the pending bytes readable.
func (b *LinkBuffer) Flush() (err error) {
	b.mu.Lock()
	if !b.pipe.Flush() {
		err = errReadOnly
	}
	b.mu.Unlock()
	return err
}

// Close frees everything, slices on loan included, and leaves the buffer empty.
func (b *LinkBuffer) Close() (err error) {
	b.mu.Lock()
	b.pipe.Reset()
	b.mu.Unlock()
	return nil
}
