package buffer

import "github.com/netpoll/netpoll/internal/block"

// maxGathered is the longest run of bytes that a [Queue] copies rather than give it a link of its own.
const maxGathered = 256

// A Queue holds output whose writer has gone on to other things, so none of it is
// in a caller's memory. What one call adds always ends at the end of a block.
type Queue struct {
	out Output // never committed, so that all of it counts as pending
}

// Len returns the number of unsent bytes.
func (q *Queue) Len() int { return q.out.pending }

// Front returns where the unsent bytes start: at head.Buf[offset], or nil if there are none.
func (q *Queue) Front() (head *block.Block, offset int) { return q.out.Front() }

// Last returns the last block, or nil.
func (q *Queue) Last() *block.Block { return q.out.tail }

// Discard frees the first n unsent bytes.
func (q *Queue) Discard(n int) { q.out.Discard(n) }

// Write adds a copy of p, which must not be empty.
func (q *Queue) Write(p []byte) {
	if last := q.out.tail; last == nil || last.Shared {
		q.Add(block.Copy(p)) // no larger than it must be, since very many queues may get one message each
	} else {
		copy(q.out.Extend(len(p)), p)
	}
}

// Add takes over b, which must not be empty.
func (q *Queue) Add(b *block.Block) { q.out.link(b, b, b.Len) }

// Take empties from, whose send has stopped early, into q, which must be empty. It copies the bytes that
// are in a caller's memory, and those that would keep far more memory alive.
// With whole set, it puts them all in one block.
func (q *Queue) Take(from *Output, whole bool) {
	b, offset := from.Front()
	if whole && b != nil {
		q.Add(block.Join(b, offset, from.Unsent()))
		b.ReleaseAll()
		b = nil
	}
	var next *block.Block
	for moved := false; b != nil; b, offset = next, 0 {
		p := b.Bytes()[offset:]
		next, b.Next = b.Next, nil
		if !b.Foreign && len(p) > maxGathered && !b.Dwarfs(len(p)) {
			q.out.link(b, b, len(p))
			q.out.sent, moved = q.out.sent+offset, true
			continue
		}
		if moved { // after an Insert, what looks like spare room in that block holds later bytes
			q.Add(block.Copy(p))
		} else {
			q.Write(p)
		}
		b.Release()
		moved = false
	}
	from.AbandonAfter(nil)
}

// Append moves the bytes of other, none of which may have been sent unless q is empty, to the end of q.
func (q *Queue) Append(other *Queue) {
	if other.Len() > 0 {
		q.out.link(other.out.head, other.out.tail, other.Len())
		q.out.sent += other.out.sent
		*other = Queue{}
	}
}

// Trim moves what is left of the first block to a smaller one, if that frees much memory.
func (q *Queue) Trim() {
	b, offset := q.Front()
	if b == nil || b.Shared || !b.Dwarfs(b.Len-offset) {
		return
	}
	rest := block.Copy(b.Bytes()[offset:])
	if rest.Next = b.Next; b.Next == nil {
		q.out.tail = rest
	}
	q.out.head, q.out.sent = rest, 0
	b.Release()
}
