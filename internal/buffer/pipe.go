package buffer

// A Pipe is a [Writer] and a [Reader] on one chain: what is written becomes
// readable at Flush, without a copy. One goroutine may read while another writes.
//
// The Writer's head is the block in which the readable bytes stop, so the Reader
// leaves that block in place even when it has consumed them all.
type Pipe struct {
	Reader
	Writer
}

// Expect sizes the next block for n bytes. It allocates nothing.
func (p *Pipe) Expect(n int) { p.sizeHint = int32(min(n, maxSizeHint)) }

// ExpectLittle makes the next block a small one. If that is filled, the one after
// it has the usual size.
func (p *Pipe) ExpectLittle() { p.Expect(*BlockSize / writeGrowth) }

// InitSlice makes a new Pipe read-only, and moves the next n bytes of from into it.
func (p *Pipe) InitSlice(from *Reader, n int) {
	p.readOnly = true
	if n > 0 {
		first, last := from.cut(n)
		for b := first; b != last; b = b.Next {
			b.SealUnseen()
		}
		p.window, p.front, p.current, p.offset = first.Bytes(), first, first, first.Len
		p.written.Store(int64(n))
	}
}

// Flush makes the pending bytes readable. It fails only if a read-only Pipe has been written to.
func (p *Pipe) Flush() (ok bool) {
	if p.head == nil {
		return true
	}
	if p.readOnly {
		return false
	}
	if p.committed == 0 {
		p.first = p.head
	}
	added := p.tail.Len - p.committed
	// The reader may be in the first block already, but can have reached no other.
	for seen := p.committed > 0; p.head != p.tail; p.head, seen = p.head.Next, false {
		if added += p.head.Len; seen {
			p.head.Seal()
		} else {
			p.head.SealUnseen()
		}
	}
	p.committed, p.pending = p.tail.Len, 0
	p.written.Add(int64(added))
	return true
}

// Release is EndLoans. A read-only Pipe has no writer that needs the last block,
// so it also frees that if it is empty or nearly so.
func (p *Pipe) Release() {
	switch {
	case !p.readOnly:
	case p.Len() == 0:
		p.dropChain()
	case p.sparse():
		p.relocate(0)
	}
	p.EndLoans()
}

// Compact moves a few unread bytes out of a large block that was made to join
// them with others. Nothing may be pending, and no other goroutine may be writing.
func (p *Pipe) Compact() {
	if p.front != p.current && p.Len() > 0 && p.sparse() {
		last := p.relocate(0)
		p.Writer = Writer{head: last, tail: last, committed: last.Len}
	}
}

// MoveTo moves the unread bytes and then the pending ones to the end of dst, and
// leaves p empty. Only the pending ones add to dst's Pending.
func (p *Pipe) MoveTo(dst *Writer) {
	head, tail, pending := p.head, p.tail, p.pending
	if p.committed > 0 { // the first block is the reader's too, so dst gets a view of its pending part
		shared := head
		if head = shared.Next; shared.Len > p.committed {
			head = shared.View(shared.Bytes()[p.committed:])
			head.Next = shared.Next
		}
		if tail == shared {
			tail = head
		}
		shared.Next = nil
	}
	p.Writer = Writer{}
	if n := p.Len(); n > 0 {
		first, last := p.cut(n)
		for b := first; b != nil; b = b.Next {
			b.Uncounted = true
		}
		dst.link(first, last, 0)
	}
	p.dropChain()
	if head != nil {
		dst.link(head, tail, pending)
	}
}

// Reset frees everything, slices on loan included, and leaves p empty and writable.
func (p *Pipe) Reset() {
	p.truncate(0)
	p.Writer = Writer{}
	p.Skip(p.Len(), nil)
	p.dropChain()
	p.EndLoans()
}
