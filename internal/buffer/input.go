package buffer

import "github.com/netpoll/netpoll/internal/block"

const (
	// ReadSize is the size of the block that a read borrows.
	ReadSize = 128 << 10

	// SmallRead is the longest result of a read that is copied to a block that fits
	// it. The borrowed block then stays in the CPU's cache, and no Input keeps it.
	SmallRead = ReadSize / maxReserve

	// maxReserve bounds an input block's size, as a multiple of the bytes that have arrived for it.
	maxReserve = 8
)

// A Source is where an [Input] gets its bytes.
type Source interface {
	// Recv reads into p without waiting. It may return bytes along with an error.
	Recv(p []byte) (int, error)
}

// An Input is a [Reader] together with the half that produces its bytes.
//
// The methods that Input adds, except Untidy, must be called under one lock,
// which its user provides. The Reader's methods need no lock.
type Input struct {
	Reader
	tail     *block.Block // the chain's last block
	readHint int32        // the size of recent large messages
}

// Fill makes one read of at most room bytes, and publishes what it gets.
// awaited is the Len that somebody is waiting for, or zero.
func (q *Input) Fill(from Source, room, awaited int) (int, error) {
	buffered := q.Len()
	lacking := awaited - buffered
	if q.tail != nil {
		spare := q.tail.Spare()
		if len(spare) > SmallRead || (lacking > 0 && lacking <= len(spare)) {
			n, err := from.Recv(spare[:min(room, len(spare))])
			q.tail.Len += n
			q.written.Add(int64(n))
			return n, err
		}
	}

	// The block is kept if the read fills enough of it, or if it is for the rest
	// of a very large message and is no larger than what has arrived of that.
	size, enough := ReadSize, SmallRead
	if buffered == 0 && q.readHint > ReadSize {
		size, enough = int(q.readHint), int(q.readHint)/maxReserve
	} else if rest := min(lacking, buffered, maxSizeHint); rest > ReadSize {
		size, enough = rest, 0
	}
	b := block.Get(size)
	n, err := from.Recv(b.Buf[:min(room, len(b.Buf))])
	switch b.Len = n; {
	case n > enough:
		q.link(b)
		return n, err
	case n > 0:
		if q.readHint /= 2; q.fits(n) {
			q.copyIn(b.Bytes())
		} else {
			q.link(block.Copy(b.Bytes()))
		}
	}
	b.Release()
	return n, err
}

// Discard makes one read of at most [ReadSize] bytes, and drops them.
func Discard(from Source) (int, error) {
	b := block.Get(ReadSize)
	n, err := from.Recv(b.Buf)
	b.Release()
	return n, err
}

// Add publishes the bytes of b, which must not be empty, and takes b over.
func (q *Input) Add(b *block.Block) {
	if !q.fits(b.Len) {
		q.link(b)
		return
	}
	q.copyIn(b.Bytes())
	b.Release()
}

// fits reports whether the last block has room for n more bytes.
func (q *Input) fits(n int) bool { return q.tail != nil && n <= len(q.tail.Spare()) }

// copyIn publishes a copy of p, which must fit in the last block.
func (q *Input) copyIn(p []byte) {
	q.tail.Len += copy(q.tail.Spare(), p)
	q.written.Add(int64(len(p)))
}

// link publishes b as the chain's last block.
func (q *Input) link(b *block.Block) {
	if q.tail == nil {
		q.first = b
	} else {
		q.tail.Next = b
		q.tail.Seal()
	}
	q.tail = b
	q.written.Add(int64(b.Len))
}

// ExpectLike notes that a message of n bytes has arrived, so that the first read
// of the next one has room for it all. Never pass a length that a peer has only claimed.
func (q *Input) ExpectLike(n int) {
	if n > ReadSize {
		q.readHint = max(q.readHint, int32(min(n, maxSizeHint)))
	}
}

// Reserve makes a large message of n bytes arrive in one block, which saves joining
// it afterwards. So that a peer cannot tie up memory by claiming a length, it does
// nothing until an eighth of the message is there. It returns the Len at which to
// call it again, or n. Only the consumer may call it.
func (q *Input) Reserve(n int) (next int) {
	have := q.Len()
	switch {
	case n <= ReadSize || n > maxSizeHint:
	case have > n-n/4: // little is to be saved, and a Peek that grows in small steps would copy at each
	case have < n/maxReserve:
		return n / maxReserve
	case q.tail.Len < have || len(q.tail.Spare()) < n-have:
		q.tail = q.relocate(n)
	}
	return n
}

// Untidy reports whether Shrink would free a block. Only the consumer may call
// it, and it needs no lock.
func (q *Input) Untidy() bool {
	return !q.dense() && ((len(q.window) == 0 && q.current != nil && q.Len() == 0) || q.sparse())
}

// Shrink frees the last block of an empty queue, and moves a few unread bytes out
// of a large one. Slices on loan stay intact. Only the consumer may call it.
func (q *Input) Shrink() {
	if q.Len() == 0 {
		q.tail = nil
		q.dropChain()
	} else if q.sparse() {
		q.tail = q.relocate(0)
	}
}
