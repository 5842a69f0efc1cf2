package netpoll

import (
	"errors"
	"fmt"

	"github.com/netpoll/netpoll/internal/race"
)

// LinkBufferCap is the usual size of the blocks that a Writer allocates for small
// writes. It is a tuning hint: set it before any buffer is in use.
var LinkBufferCap = 4096

// BinaryInplaceThreshold is the longest input that WriteBinary and WriteString
// copy. They alias anything longer.
const BinaryInplaceThreshold = 4096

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
	// synchronisation, and count on this lock. Connections have none.
	mu race.Mutex

	// Both ends share one chain. The block in which the readable bytes stop is
	// out.head, so the reader must leave it in place while there is a writer.
	in  readQueue
	out writeQueue
}

// UnsafeLinkBuffer is another name for [LinkBuffer].
type UnsafeLinkBuffer = LinkBuffer

// SafeLinkBuffer is another name for [LinkBuffer], whose methods take a lock in race builds.
type SafeLinkBuffer = LinkBuffer

var _ ReadWriter = (*LinkBuffer)(nil)

// NewLinkBuffer returns an empty buffer. A size, if given, is how many bytes
// the caller expects to write; nothing is allocated until the first of them.
func NewLinkBuffer(size ...int) *LinkBuffer {
	hint := LinkBufferCap / writeGrowth // many buffers hold one short message each
	if len(size) > 0 && size[0] > 0 {
		hint = size[0]
	}
	b := new(LinkBuffer)
	b.out.sizeHint = int32(min(hint, maxSizeHint))
	return b
}

// newSlice returns a buffer that reads the next n bytes of q, which it consumes.
func newSlice(q *readQueue, n int) *LinkBuffer {
	b := new(LinkBuffer)
	b.out.readOnly = true
	if n > 0 {
		first, last := q.cut(n)
		for v := first; v != last; v = v.Next {
			v.SealUnseen()
		}
		b.in.window, b.in.front, b.in.current, b.in.offset = first.Bytes(), first, first, first.Len
		b.in.written.Store(int64(n))
	}
	return b
}

// Len returns the number of readable bytes.
func (b *LinkBuffer) Len() (length int) { return b.in.len() }

// IsEmpty reports whether Len is zero.
func (b *LinkBuffer) IsEmpty() (ok bool) { return b.Len() == 0 }

func (b *LinkBuffer) require(n int) error {
	if b.in.holds(n) {
		return nil
	}
	return fmt.Errorf("netpoll: link buffer holds %d bytes, not enough for %d", b.Len(), n)
}

// Next consumes n bytes and lends them until Release, Slice or Close.
func (b *LinkBuffer) Next(n int) (p []byte, err error) {
	b.mu.Lock()
	if b.in.inWindow(n) {
		p = b.in.lend(n)
		b.in.consume(n)
	} else if err = b.require(n); err == nil {
		p = b.in.next(n)
	}
	b.mu.Unlock()
	return p, err
}

// Peek is Next without consuming.
func (b *LinkBuffer) Peek(n int) (p []byte, err error) {
	b.mu.Lock()
	if b.in.inWindow(n) {
		p = b.in.lend(n)
	} else if err = b.require(n); err == nil {
		p = b.in.peek(n)
	}
	b.mu.Unlock()
	return p, err
}

// Skip consumes n bytes.
func (b *LinkBuffer) Skip(n int) (err error) {
	b.mu.Lock()
	if b.in.inWindow(n) {
		b.in.consume(n)
	} else if err = b.require(n); err == nil {
		b.in.skip(n, nil)
	}
	b.mu.Unlock()
	return err
}

// Until is Next up to and including delim. Without one it consumes nothing.
func (b *LinkBuffer) Until(delim byte) (line []byte, err error) {
	b.mu.Lock()
	if n, found := b.in.find(delim, 0); found {
		line = b.in.next(n)
	} else {
		err = errNoDelimiter
	}
	b.mu.Unlock()
	return line, err
}

// ReadString consumes n bytes and returns a copy of them.
func (b *LinkBuffer) ReadString(n int) (s string, err error) {
	p, err := b.ReadBinary(n)
	return ownedString(p), err
}

// ReadBinary consumes n bytes and returns a copy of them.
func (b *LinkBuffer) ReadBinary(n int) (p []byte, err error) {
	b.mu.Lock()
	if err = b.require(n); err == nil {
		p = b.in.clone(n)
	}
	b.mu.Unlock()
	return p, err
}

// ReadByte consumes one byte.
func (b *LinkBuffer) ReadByte() (c byte, err error) {
	b.mu.Lock()
	if b.in.holds(1) {
		c = b.in.nextByte()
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
		r = newSlice(&b.in, n)
		b.release()
	}
	b.mu.Unlock()
	return r, err
}

// Release ends the loan of every slice handed out, and frees the consumed bytes.
func (b *LinkBuffer) Release() (err error) {
	b.mu.Lock()
	b.release()
	b.mu.Unlock()
	return nil
}

func (b *LinkBuffer) release() {
	switch {
	case !b.out.readOnly: // the last block is the writer's
	case b.Len() == 0:
		b.in.dropChain()
	case b.in.sparse():
		b.in.relocate(0)
	}
	b.in.endLoans()
}

// compact lets go of a large block that holds only a few unread bytes. Nothing
// may be pending, and no other goroutine may be writing.
func (b *LinkBuffer) compact() {
	if b.Len() > 0 && b.in.sparse() {
		last := b.in.relocate(0)
		b.out = writeQueue{head: last, tail: last, committed: last.Len}
	}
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
	vs = b.in.chunks(p[:0], len(p))
	b.mu.Unlock()
	return vs
}

// Malloc adds n pending bytes and returns them, zeroed, to be filled before Flush.
func (b *LinkBuffer) Malloc(n int) (buf []byte, err error) {
	b.mu.Lock()
	buf, err = b.out.malloc(n)
	b.mu.Unlock()
	return buf, err
}

// MallocLen returns the number of pending bytes.
func (b *LinkBuffer) MallocLen() (length int) {
	b.mu.Lock()
	length = b.out.pending
	b.mu.Unlock()
	return length
}

// MallocAck keeps the first n pending bytes and drops the rest.
func (b *LinkBuffer) MallocAck(n int) (err error) {
	b.mu.Lock()
	err = b.out.keep(n)
	b.mu.Unlock()
	return err
}

// WriteBinary adds p to the pending bytes. Above [BinaryInplaceThreshold] it
// aliases p, which must then stay unchanged until it is read and released.
func (b *LinkBuffer) WriteBinary(p []byte) (n int, err error) {
	b.mu.Lock()
	b.out.write(p)
	b.mu.Unlock()
	return len(p), nil
}

// writeCopy adds a copy of p, whatever its size, to the pending bytes.
func (b *LinkBuffer) writeCopy(p []byte) {
	b.mu.Lock()
	if len(p) > 0 {
		copy(b.out.extend(len(p)), p)
	}
	b.mu.Unlock()
}

// WriteString is WriteBinary for a string.
func (b *LinkBuffer) WriteString(s string) (n int, err error) { return b.WriteBinary(readOnlyBytes(s)) }

// WriteByte adds one pending byte.
func (b *LinkBuffer) WriteByte(c byte) (err error) {
	b.mu.Lock()
	b.out.extend(1)[0] = c
	b.mu.Unlock()
	return nil
}

// WriteDirect inserts p, aliased, before the last remainCap pending bytes.
func (b *LinkBuffer) WriteDirect(p []byte, remainCap int) (err error) {
	b.mu.Lock()
	err = b.out.insert(p, remainCap)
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
	b.mu.Lock()
	buf.moveTo(&b.out)
	b.mu.Unlock()
	return nil
}

func asLinkBuffer(w Writer) (*LinkBuffer, error) {
	buf, ok := w.(*LinkBuffer)
	if !ok && w != nil {
		return nil, fmt.Errorf("netpoll: Append needs a *LinkBuffer, not a %T", w)
	}
	return buf, nil
}

// moveTo empties b, which may be nil, into dst.
func (b *LinkBuffer) moveTo(dst *writeQueue) {
	if b == nil {
		return
	}
	b.mu.Lock()
	head, tail, pending := b.out.head, b.out.tail, b.out.pending
	if b.out.committed > 0 { // head is the reader's too
		shared := head
		if head = shared.Next; shared.Len > b.out.committed {
			head = shared.View(shared.Bytes()[b.out.committed:])
			head.Next = shared.Next
		}
		if tail == shared {
			tail = head
		}
		shared.Next = nil
	}
	b.out = writeQueue{}
	if n := b.Len(); n > 0 {
		first, last := b.in.cut(n)
		for v := first; v != nil; v = v.Next {
			v.Uncounted = true
		}
		dst.link(first, last, 0)
	}
	b.in.dropChain()
	if head != nil {
		dst.link(head, tail, pending)
	}
	b.mu.Unlock()
}

// Flush makes the pending bytes readable.
func (b *LinkBuffer) Flush() (err error) {
	b.mu.Lock()
	if out := &b.out; out.readOnly && out.head != nil {
		err = errReadOnly
	} else if out.head != nil {
		if out.committed == 0 {
			b.in.first = out.head
		}
		added := out.tail.Len - out.committed
		for seen := out.committed > 0; out.head != out.tail; out.head, seen = out.head.Next, false {
			if added += out.head.Len; seen {
				out.head.Seal()
			} else {
				out.head.SealUnseen()
			}
		}
		out.committed, out.pending = out.tail.Len, 0
		b.in.written.Add(int64(added))
	}
	b.mu.Unlock()
	return err
}

// Close frees everything, slices on loan included, and leaves the buffer empty.
func (b *LinkBuffer) Close() (err error) {
	b.mu.Lock()
	b.out.truncate(0)
	b.out = writeQueue{}
	b.in.skip(b.Len(), nil)
	b.in.dropChain()
	b.in.endLoans()
	b.mu.Unlock()
	return nil
}
