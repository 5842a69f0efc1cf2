package netpoll

import (
	"bytes"
	"sync/atomic"
	"unsafe"

	"github.com/bytedance/gopkg/lang/dirtmake"

	"github.com/netpoll/netpoll/internal/block"
)

// A readQueue is the reading end of a chain of blocks, in a LinkBuffer or a
// connection. It takes no lock. The producer fills blocks, seals each one that
// it links past, and then publishes the bytes by adding to written; the reader
// looks at nothing beyond that count.
//
// A block that the reader leaves is released at once, unless part of it is on
// loan. Methods that take a length require that many bytes to be there.
type readQueue struct {
	written, read atomic.Int64 // positions in the stream

	// first is where the producer puts a chain's first block.
	first *block.Block

	// The rest is the reader's. window is a prefix of the unread bytes, and the
	// remainder starts at current.Buf[offset]. The window lies in front, which
	// is either current or a block that joins bytes copied from several.
	window  []byte
	front   *block.Block
	current *block.Block
	offset  int
	loans   *block.Block // blocks left behind that await endLoans
}

func (q *readQueue) len() int {
	read := q.read.Load() // first, so that a third goroutine never sees less than zero
	return int(q.written.Load() - read)
}

func (q *readQueue) holds(n int) bool { return n <= len(q.window) || n <= q.len() }

// inWindow is the quick way to learn that n is positive and can be lent as it lies.
func (q *readQueue) inWindow(n int) bool { return uint(n-1) < uint(len(q.window)) }

// lend requires inWindow(n).
func (q *readQueue) lend(n int) []byte {
	q.front.Lent = true
	return q.window[:n:n]
}

// consume requires the window to hold n bytes.
func (q *readQueue) consume(n int) {
	q.window = q.window[n:]
	q.read.Add(int64(n))
}

func (q *readQueue) peek(n int) []byte {
	if n <= 0 {
		return nil
	}
	if n > len(q.window) {
		q.widen(n)
	}
	return q.lend(n)
}

func (q *readQueue) next(n int) []byte {
	p := q.peek(n)
	q.consume(len(p))
	return p
}

func (q *readQueue) nextByte() byte {
	if len(q.window) == 0 {
		q.widen(1)
	}
	c := q.window[0]
	q.consume(1)
	return c
}

// skip consumes n bytes, and copies them to dst as far as that has room.
func (q *readQueue) skip(n int, dst []byte) {
	if n <= 0 {
		return
	}
	if run := q.run(n); len(run) == n {
		copy(dst, run)
		q.consume(n)
		return
	}
	q.pass(n, dst)
	q.read.Add(int64(n))
}

// pass is skip for at least the whole window, but leaves the count to the caller.
func (q *readQueue) pass(n int, dst []byte) {
	dst = dst[copy(dst, q.window):]
	left := n - len(q.window)
	q.dropJoined()
	for left > 0 {
		run := q.take(left)
		dst, left = dst[copy(dst, run):], left-len(run)
	}
	q.front, q.window = q.current, nil
}

// dense is the quick way to learn that the queue is neither empty nor sparse.
func (q *readQueue) dense() bool {
	return len(q.window) > 0 && q.front == q.current && len(q.window) >= q.front.Size()/block.MaxWaste
}

// sparse reports whether a large block is being kept for a few unread bytes, or none.
func (q *readQueue) sparse() bool {
	const small = 8 << 10 // not worth a copy to be rid of
	b := q.current
	if b == nil {
		return false
	}
	if q.front.Size() > b.Size() {
		b = q.front
	}
	return b.Size() > small && b.Dwarfs(len(q.window)) && b.Dwarfs(q.len())
}

// relocate copies the unread bytes, of which there must be some, to a block with
// room for size. That block is then the whole chain, and slices on loan stay
// intact. The producer must be stopped, and must go on from that block.
func (q *readQueue) relocate(size int) *block.Block {
	n := q.len()
	b := block.Get(max(size, n))
	q.pass(n, b.Buf)
	q.dropChain()
	b.Len = n
	q.window, q.front, q.current, q.offset = b.Bytes(), b, b, n
	return b
}

// clone consumes n bytes into memory that the caller owns.
func (q *readQueue) clone(n int) []byte {
	if n <= 0 {
		return nil
	}
	p := dirtmake.Bytes(n, n)
	q.skip(n, p)
	return p
}

// cut consumes n > 0 bytes into a chain of their own, which shares their memory
// unless they are a small part of it.
func (q *readQueue) cut(n int) (first, last *block.Block) {
	for link := &first; n > 0; link = &last.Next {
		run := q.run(n)
		last = q.front.Part(run)
		*link = last
		q.consume(len(run))
		n -= len(run)
	}
	return first, last
}

// find returns the length up to and including delim, looking past the first
// scanned bytes. If there is no delim, it returns how far it has looked.
func (q *readQueue) find(delim byte, scanned int) (n int, found bool) {
	for scanned < len(q.window) || q.lookFurther() {
		if i := bytes.IndexByte(q.window[scanned:], delim); i >= 0 {
			return scanned + i + 1, true
		}
		scanned = len(q.window)
	}
	return scanned, false
}

// lineLength is find for a queue that fill(n) extends to n bytes.
func (q *readQueue) lineLength(delim byte, limit int, fill func(n int) error) (int, error) {
	for n := 0; ; {
		var found bool
		if n, found = q.find(delim, n); found && n <= limit {
			return n, nil
		}
		if n >= limit {
			return 0, tooLarge(int64(max(n, limit+1)), limit)
		}
		if err := fill(n + 1); err != nil {
			return 0, err
		}
	}
}

// lookFurther widens the window for a search, and reports whether it could.
// Growing by a factor keeps the copying in proportion to what is searched.
func (q *readQueue) lookFurther() bool {
	have, unread := len(q.window), q.len()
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

// chunks appends views of the unread bytes to dst: limit of them, or all if it is zero.
func (q *readQueue) chunks(dst [][]byte, limit int) [][]byte {
	left := q.len()
	if left == 0 {
		return dst
	}
	left -= len(q.run(left))
	dst = append(dst, q.peek(len(q.window)))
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

// run returns between one and n of the first unread bytes, without copying any.
func (q *readQueue) run(n int) []byte {
	if len(q.window) == 0 {
		q.widen(1)
	}
	n = min(n, len(q.window))
	return q.window[:n:n]
}

// widen makes the window at least n bytes long. It never overwrites a byte that
// was in the window, so earlier loans stay intact.
func (q *readQueue) widen(n int) {
	if len(q.window) == 0 {
		q.dropJoined()
	}
	size := n
	if q.front == q.current {
		q.offset -= len(q.window)
		q.window = q.take(q.len())
		if q.front = q.current; len(q.window) >= n {
			return
		}
	} else {
		size = max(n, 2*len(q.window)) // joining again: leave room, so that growing is linear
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

// take steps over the next run of the chain, of at most n published bytes.
func (q *readQueue) take(n int) []byte {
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

// published returns b's share of n bytes that are known to follow offset.
func published(b *block.Block, offset, n int) []byte {
	if end := b.SealedLen(); end != 0 {
		n = min(n, end-offset)
	}
	return b.Buf[offset : offset+n]
}

func (q *readQueue) dropJoined() {
	if q.front != q.current {
		q.leave(q.front)
		q.front, q.window = q.current, nil
	}
}

func (q *readQueue) leave(b *block.Block) {
	if b.Lent {
		b.Next, q.loans = q.loans, b
		return
	}
	b.Release()
}

// endLoans frees every block that has been read, except the chain's last.
func (q *readQueue) endLoans() {
	if q.current != nil {
		q.front.Lent, q.current.Lent = false, false
		if len(q.window) == 0 {
			if q.dropJoined(); q.len() > 0 {
				q.widen(1)
			}
		}
	}
	if q.loans != nil {
		q.loans.ReleaseAll()
		q.loans = nil
	}
}

// dropChain leaves the last block of an empty queue. The producer must be
// stopped, and must start a new chain afterwards.
func (q *readQueue) dropChain() {
	if q.current != nil {
		q.dropJoined()
		q.leave(q.current)
		q.window, q.front, q.current = nil, nil, nil
	}
}

// ownedString turns p, which nothing else refers to, into a string.
func ownedString(p []byte) string { return unsafe.String(unsafe.SliceData(p), len(p)) }
