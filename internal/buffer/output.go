package buffer

import "github.com/netpoll/netpoll/internal/block"

// An Output is a [Writer] whose bytes are sent by the goroutine that wrote them.
//
// A send begins with Commit, and then repeats Front and Discard until the queue is
// Empty. If it has to stop early, a [Queue] takes the rest.
type Output struct {
	Writer
	sent int // how many bytes of head have been sent
}

// Append moves the unread and pending bytes of p, which may be nil, to the end of the output.
func (q *Output) Append(p *Pipe) {
	if q.appended = true; p != nil {
		p.MoveTo(&q.Writer)
	}
}

// Appended reports whether Append has been called since the last Commit.
func (q *Output) Appended() bool { return q.appended }

// Commit notes that everything in the queue is about to be sent, so that none
// of it counts as pending any longer.
func (q *Output) Commit() { q.pending, q.appended = 0, false }

// Empty reports whether nothing is left to send.
func (q *Output) Empty() bool { return q.head == nil }

// Front returns where the unsent bytes start: at head.Buf[offset], or nil if there are none.
func (q *Output) Front() (head *block.Block, offset int) { return q.head, q.sent }

// Last returns the last block, or nil, for a later AbandonAfter.
func (q *Output) Last() *block.Block { return q.tail }

// Discard frees the first n unsent bytes, which have now been sent. If there was
// no Commit, they stop counting as pending.
func (q *Output) Discard(n int) {
	q.pending = max(q.pending-n, 0)
	for q.sent += n; q.head != nil && q.sent >= q.head.Len; {
		b := q.head
		q.sent -= b.Len
		if q.head = b.Next; b.Next == nil {
			q.tail = nil
		}
		b.Release()
	}
}

// Unsent returns the number of bytes left to send. It visits every block.
func (q *Output) Unsent() int {
	n := -q.sent
	for b := q.head; b != nil; b = b.Next {
		n += b.Len
	}
	return n
}

// AbandonAfter removes the blocks after last, or all of them if last is nil. It
// follows a Commit. They are left to the collector and not reused, since a user
// may still hold a slice of one.
func (q *Output) AbandonAfter(last *block.Block) {
	if q.tail = last; last == nil {
		q.head, q.sent = nil, 0
	} else {
		last.Next = nil
	}
}
