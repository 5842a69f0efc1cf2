package buffer

import (
	"fmt"

	"github.com/netpoll/netpoll/internal/block"
)

// MaxCopy is the longest input that [Writer.Write] copies. It aliases anything longer.
const MaxCopy = 4096

// BlockSize points to the usual size of a block for small writes, which is read
// at each allocation. It may be redirected only during initialization.
var BlockSize = &defaultBlockSize

var defaultBlockSize = 4096

const (
	// maxMalloc turns an absurd length into an error where the runtime would end the process.
	maxMalloc = 1 << 30
	// maxWriteGrowth is the block size that a long run of small writes works up to.
	maxWriteGrowth = 64 << 10
	// writeGrowth is the most that a block may exceed the bytes in the one before it, as a factor.
	writeGrowth = 8
)

// A Writer is the writing end of a chain of blocks. One goroutine at a time may
// use it. The chain starts with the committed bytes, which can no longer be
// changed, and the pending ones follow. No block in it is empty.
//
// Bytes that were already readable in a [Pipe] when it was moved here lie among the
// pending ones, in blocks marked Uncounted. They go out with the rest, but the
// lengths that Pending, Keep and Insert deal in leave them out.
type Writer struct {
	head, tail *block.Block
	committed  int
	pending    int
	sizeHint   int32 // the size of the next block, if not zero

	// These belong to the types that embed a Writer. Here they take no room.
	readOnly bool // see Pipe.InitSlice
	appended bool // see Output.Appended
}

// Pending returns the number of pending bytes.
func (q *Writer) Pending() int { return q.pending }

// Malloc adds n pending bytes and returns them in one piece. They are zeroed,
// since a user may send them unfilled. It returns nil unless n is positive.
func (q *Writer) Malloc(n int) ([]byte, error) {
	switch {
	case q.fits(n):
	case n <= 0:
		return nil, nil
	case n > maxMalloc:
		return nil, TooLarge(int64(n), maxMalloc)
	default:
		q.grow(n)
	}
	p := q.claim(n)
	clear(p)
	return p, nil
}

// Extend adds n > 0 contiguous pending bytes. They are not zeroed, so the caller
// must overwrite them all.
func (q *Writer) Extend(n int) []byte {
	if !q.fits(n) {
		q.grow(n)
	}
	return q.claim(n)
}

// fits reports whether n is positive and the last block has room for n pending bytes.
func (q *Writer) fits(n int) bool {
	return q.tail != nil && uint(n-1) < uint(len(q.tail.Buf)-q.tail.Len) && !q.tail.Uncounted
}

// claim adds n pending bytes in the last block, where they must fit.
func (q *Writer) claim(n int) []byte {
	b := q.tail
	b.Len += n
	q.pending += n
	return b.Buf[b.Len-n : b.Len : b.Len]
}

// grow adds a block with room for n bytes, which the caller must go on to claim.
func (q *Writer) grow(n int) {
	b := block.Get(max(n, q.blockSize(n)))
	q.sizeHint = 0
	q.link(b, b, 0)
}

// blockSize picks the next block's size for a write of n bytes. A block's spare
// room is wasted once another follows it, so the size is bounded by how much of
// the last block was really used.
func (q *Writer) blockSize(n int) int {
	last := q.tail
	switch {
	case q.sizeHint > 0:
		return int(q.sizeHint)
	case last == nil:
		return *BlockSize
	case last.Foreign:
		return n
	}
	size := min(max(*BlockSize, min(q.pending, maxWriteGrowth)), writeGrowth*min(last.Len, maxSizeHint))
	if spare := len(last.Spare()); spare > last.Len {
		// The caller may be keeping little of each large Malloc. With some extra
		// room, several of those share a block.
		size = max(size, n+min(n/2, spare))
	}
	return size
}

// Write adds p to the pending bytes: a copy up to [MaxCopy], and an alias above.
func (q *Writer) Write(p []byte) {
	switch {
	case len(p) > MaxCopy:
		q.Alias(p)
	case q.fits(len(p)):
		copy(q.claim(len(p)), p)
	case len(p) > 0:
		copy(q.Extend(len(p)), p)
	}
}

// Alias adds p, which must not be empty, to the pending bytes without copying it.
// p must stay unchanged while the chain refers to it.
func (q *Writer) Alias(p []byte) {
	b := block.Alias(p)
	q.link(b, b, len(p))
}

// link adds a chain that holds the given number of pending bytes.
func (q *Writer) link(head, tail *block.Block, pending int) {
	if q.tail == nil {
		q.head = head
	} else {
		q.tail.Next = head
	}
	q.tail = tail
	q.pending += pending
}

// Insert aliases p in front of the last n pending bytes, which stay where they are in memory.
func (q *Writer) Insert(p []byte, n int) error {
	switch {
	case len(p) == 0 || n < 0:
		return nil
	case n > q.pending:
		return fmt.Errorf("netpoll: WriteDirect before the last %d bytes, but %d are pending", n, q.pending)
	case n == 0:
		q.Alias(p)
		return nil
	}
	inserted := block.Alias(p)
	at, offset := q.seek(q.pending - n)
	q.pending += len(p)
	if at == nil {
		inserted.Next, q.head = q.head, inserted
		return nil
	}
	if offset < at.Len {
		rest := at.View(at.Buf[offset:])
		rest.Len, rest.Next = at.Len-offset, at.Next
		at.Shorten(offset)
		at.Next = rest
		if q.tail == at {
			q.tail = rest
		}
	}
	inserted.Next, at.Next = at.Next, inserted
	return nil
}

// Keep drops all but the first n pending bytes.
func (q *Writer) Keep(n int) error {
	switch {
	case n < 0 || n > q.pending:
		return fmt.Errorf("netpoll: MallocAck of %d bytes, but %d are pending", n, q.pending)
	case n > 0 && n == q.pending:
	case n > 0 && q.pending-n < q.tail.Len && !q.tail.Uncounted: // only the last block changes
		q.tail.Shorten(q.tail.Len - (q.pending - n))
		q.pending = n
	default:
		q.truncate(n)
	}
	return nil
}

// truncate frees everything after the first n pending bytes.
func (q *Writer) truncate(n int) {
	at, offset := q.seek(n)
	q.tail, q.pending = at, n
	if at == nil {
		q.head.ReleaseAll()
		q.head = nil
		return
	}
	at.Next.ReleaseAll()
	at.Next = nil
	if offset < at.Len {
		at.Shorten(offset)
	}
}

// seek returns the place just after the first n pending bytes, or nil for the very start.
func (q *Writer) seek(n int) (b *block.Block, offset int) {
	if n == 0 && q.committed == 0 {
		return nil, 0
	}
	if after := q.pending - n; n > 0 && after < q.tail.Len && !q.tail.Uncounted {
		return q.tail, q.tail.Len - after
	}
	skip := q.committed
	for b = q.head; skip > b.Len; b = b.Next {
		skip -= b.Len
	}
	for n > 0 && (b.Uncounted || skip+n > b.Len) {
		if !b.Uncounted {
			n -= b.Len - skip
		}
		b, skip = b.Next, 0
	}
	return b, skip + n
}
