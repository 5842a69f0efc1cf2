package buffer

import (
	"bytes"
	"sync/atomic"

	"github.com/bytedance/gopkg/lang/dirtmake"

	"github.com/netpoll/netpoll/internal/block"
)

// A Reader is the consuming end of a chain of blocks. One goroutine at a time,
// the consumer, may use it while another, the producer, adds to the chain.
//
// They share no lock. The producer fills blocks, seals each one that it links
// another after, and only then publishes the bytes by adding to written. The
// consumer looks at nothing beyond that count.
//
// A slice that is lent stays intact until EndLoans. A block that the consumer has
// finished is released at once, unless part of it is on loan. A method that takes
// a length requires that many unread bytes to be there.
type Reader struct {
	written, read atomic.Int64 // positions in the stream

	// first is where the producer puts a new chain's first block.
	first *block.Block

	// The other fields are the consumer's. The unread bytes are those of window,
	// and then the chain from current.Buf[offset] on. The window lies in the block
	// front. That is usually current, but if a caller has asked for bytes of several
	// blocks in one piece, it is a joined block that holds a copy of them.
	window  []byte
	front   *block.Block
	current *block.Block
	offset  int
	loans   *block.Block // finished blocks that await EndLoans
}

// ReadPos returns how many bytes have ever been consumed. Any goroutine may call it.
func (q *Reader) ReadPos() int64 { return q.read.Load() }

// WritePos returns how many bytes have ever been published. Any goroutine may call it.
func (q *Reader) WritePos() int64 { return q.written.Load() }

// Len returns the number of unread bytes. Any goroutine may call it.
func (q *Reader) Len() int {
	read := q.read.Load() // loaded before written, so that the difference is never negative
	return int(q.written.Load() - read)
}

// Holds reports whether at least n bytes are unread.
func (q *Reader) Holds(n int) bool { return n <= len(q.window) || n <= q.Len() }

// InWindow reports whether n is positive and the window holds n bytes. Lend and
// Consume then do the work of Peek and Next, and all three are inlined.
func (q *Reader) InWindow(n int) bool { return uint(n-1) < uint(len(q.window)) }

// Lend lends the first n unread bytes, which must be in the window.
func (q *Reader) Lend(n int) []byte {
	q.front.Lent = true
	return q.window[:n:n]
}

// Consume drops the first n unread bytes, which must be in the window.
func (q *Reader) Consume(n int) {
	q.window = q.window[n:]
	q.read.Add(int64(n))
}

// Peek lends the first n unread bytes in one piece. It returns nil unless n is positive.
func (q *Reader) Peek(n int) []byte {
	if n <= 0 {
		return nil
	}
	if n > len(q.window) {
		q.widen(n)
	}
	return q.Lend(n)
}

// Next is Peek, and also consumes the bytes.
func (q *Reader) Next(n int) []byte {
	p := q.Peek(n)
	q.Consume(len(p))
	return p
}

// NextByte consumes one byte.
func (q *Reader) NextByte() byte {
	if len(q.window) == 0 {
		q.widen(1)
	}
	c := q.window[0]
	q.Consume(1)
	return c
}

// Skip consumes n bytes, and copies them to dst as far as that has room.
func (q *Reader) Skip(n int, dst []byte) {
	if n <= 0 {
		return
	}
	if run := q.Run(n); len(run) == n {
		copy(dst, run)
		q.Consume(n)
		return
	}
	q.pass(n, dst)
	q.read.Add(int64(n))
}

// pass steps over n bytes, which must cover the whole window, and copies them to
// dst as far as that has room. It does not advance the read position.
func (q *Reader) pass(n int, dst []byte) {
	dst = dst[copy(dst, q.window):]
	left := n - len(q.window)
	q.dropJoined()
	for left > 0 {
		run := q.take(left)
		dst, left = dst[copy(dst, run):], left-len(run)
	}
	q.front, q.window = q.current, nil
}

// dense reports whether the window is a fair share of its block. If so the queue
// is neither empty nor sparse, which this shows without an atomic load.
func (q *Reader) dense() bool {
	return len(q.window) > 0 && q.front == q.current && len(q.window) >= q.front.Size()/block.MaxWaste
}

// sparse reports whether a large block is being kept for a few unread bytes, or none.
func (q *Reader) sparse() bool {
	const small = 8 << 10 // freeing a block of this size does not repay a copy
	b := q.current
	if b == nil {
		return false
	}
	if q.front.Size() > b.Size() {
		b = q.front
	}
	return b.Size() > small && b.Dwarfs(len(q.window)) && b.Dwarfs(q.Len())
}

// relocate copies the unread bytes, of which there must be some, to a block with
// room for size. That block is then the whole chain, and slices on loan stay
// intact. The producer must be stopped, and must go on from that block.
func (q *Reader) relocate(size int) *block.Block {
	n := q.Len()
	b := block.Get(max(size, n))
	q.pass(n, b.Buf)
	q.dropChain()
	b.Len = n
	q.window, q.front, q.current, q.offset = b.Bytes(), b, b, n
	return b
}

// Clone consumes n bytes into memory that the caller owns.
func (q *Reader) Clone(n int) []byte {
	if n <= 0 {
		return nil
	}
	p := dirtmake.Bytes(n, n)
	q.Skip(n, p)
	return p
}

// cut consumes n > 0 bytes into a chain of their own, which shares their memory
// unless they are a small part of it.
func (q *Reader) cut(n int) (first, last *block.Block) {
	for link := &first; n > 0; link = &last.Next {
		run := q.Run(n)
		last = q.front.Part(run)
		*link = last
		q.Consume(len(run))
		n -= len(run)
	}
	return first, last
}

// Find returns the length up to and including delim, looking past the first
// scanned bytes. If there is no delim, it returns how far it has looked.
func (q *Reader) Find(delim byte, scanned int) (n int, found bool) {
	for scanned < len(q.window) || q.LookFurther() {
		if i := bytes.IndexByte(q.window[scanned:], delim); i >= 0 {
			return scanned + i + 1, true
		}
		scanned = len(q.window)
	}
	return scanned, false
}

// LineLength returns the length up to and including delim, or [ErrTooLarge] if
// that would exceed limit. When it runs out of bytes it calls fill, which must
// make Len at least n or fail.
func (q *Reader) LineLength(delim byte, limit int, fill func(n int) error) (int, error) {
	for n := 0; ; {
		var found bool
		if n, found = q.Find(delim, n); found && n <= limit {
			return n, nil
		}
		if n >= limit {
			return 0, TooLarge(int64(max(n, limit+1)), limit)
		}
		if err := fill(n + 1); err != nil {
			return 0, err
		}
	}
}

// LookFurther widens the window for a search, and reports false if it already
// holds every unread byte. The window grows by a factor, so that the copying
// stays in proportion to what is searched.
func (q *Reader) LookFurther() bool {
	have, unread := len(q.window), q.Len()
	switch have {
	case unread:
		return false
	case 0:
		q.widen(1)
	default:
		q.widen(int(min(int64(unread), 4*int64(have)+256)))
	}
	return true
}

// Chunks lends the unread bytes as the pieces they lie in, and appends those to
// dst. It stops when dst has limit elements, unless limit is zero.
func (q *Reader) Chunks(dst [][]byte, limit int) [][]byte {
	left := q.Len()
	if left == 0 {
		return dst
	}
	left -= len(q.Run(left))
	dst = append(dst, q.Peek(len(q.window)))
	for b, offset := q.current, q.offset; left > 0 && len(dst) != limit; offset = 0 {
		if run := published(b, offset, left); len(run) > 0 {
			b.Lent = true
			dst = append(dst, run[:len(run):len(run)])
			left -= len(run)
		}
		if left > 0 {
			b = b.Next
		}
	}
	return dst
}

// Run returns the first unread bytes that lie in one piece: at least one, and at
// most n. They are not copied, lent or consumed.
func (q *Reader) Run(n int) []byte {
	if len(q.window) == 0 {
		q.widen(1)
	}
	n = min(n, len(q.window))
	return q.window[:n:n]
}

// Joined returns the first n > 0 unread bytes in one piece, copying them together
// if need be. They are neither lent nor consumed.
func (q *Reader) Joined(n int) []byte {
	if n > len(q.window) {
		q.widen(n)
	}
	return q.window[:n:n]
}

// Window returns the unread bytes that are at hand in one piece, which may be
// none. They are neither lent nor consumed.
func (q *Reader) Window() []byte { return q.window[:len(q.window):len(q.window)] }

// widen makes the window at least n bytes long. It never overwrites a byte that
// was in the window, so earlier loans stay intact.
func (q *Reader) widen(n int) {
	if len(q.window) == 0 {
		q.dropJoined()
	}
	size := n
	if q.front == q.current {
		q.offset -= len(q.window)
		q.window = q.take(q.Len())
		if q.front = q.current; len(q.window) >= n {
			return
		}
	} else {
		size = max(n, 2*len(q.window)) // the window is growing in steps, so doubling keeps the copying linear
	}
	if q.front == q.current || cap(q.window) < n {
		joined := block.Get(size)
		window := joined.Buf[:copy(joined.Buf, q.window)]
		q.dropJoined()
		q.front, q.window = joined, window
	}
	for len(q.window) < n {
		q.window = append(q.window, q.take(n-len(q.window))...)
	}
}

// take returns the next bytes of the chain that lie in one block, and steps over
// them. n is the most to take, and that many must have been published.
func (q *Reader) take(n int) []byte {
	if q.current == nil {
		q.current, q.first, q.offset = q.first, nil, 0
	}
	run := published(q.current, q.offset, n)
	if len(run) == 0 {
		spent := q.current
		q.current, q.offset = spent.Next, 0
		q.leave(spent)
		run = published(q.current, 0, n)
	}
	q.offset += len(run)
	return run
}

// published returns the part that lies in b of the n published bytes that start
// at b.Buf[offset]. A block that is not sealed is the last, and so holds them all.
func published(b *block.Block, offset, n int) []byte {
	if end := b.SealedLen(); end != 0 {
		n = min(n, end-offset)
	}
	return b.Buf[offset : offset+n]
}

// dropJoined gives up the joined block, if there is one, and the window with it.
func (q *Reader) dropJoined() {
	if q.front != q.current {
		q.leave(q.front)
		q.front, q.window = q.current, nil
	}
}

// leave releases a finished block, or keeps it for EndLoans if part of it is on loan.
func (q *Reader) leave(b *block.Block) {
	if b.Lent {
		b.Next, q.loans = q.loans, b
		return
	}
	b.Release()
}

// EndLoans ends every loan, and frees each block that has been consumed. The
// chain's last block stays, since the producer may still be filling it.
func (q *Reader) EndLoans() {
	if q.current != nil {
		q.front.Lent, q.current.Lent = false, false
		if len(q.window) == 0 {
			if q.dropJoined(); q.Len() > 0 {
				q.widen(1)
			}
		}
	}
	if q.loans != nil {
		q.loans.ReleaseAll()
		q.loans = nil
	}
}

// AbandonLoans leaves the finished blocks that are on loan to the collector, for a
// consumer that may never call EndLoans.
func (q *Reader) AbandonLoans() { q.loans = nil }

// dropChain gives up the last block of an empty queue. The producer must be
// stopped, and must start a new chain afterwards.
func (q *Reader) dropChain() {
	if q.current != nil {
		q.dropJoined()
		q.leave(q.current)
		q.window, q.front, q.current = nil, nil, nil
	}
}
