// Package block provides the pooled, reference-counted pieces of memory that
// buffers are linked from.
package block

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/bytedance/gopkg/lang/dirtmake"
)

// A Block is a run of memory and a link in one chain. Its memory is its own
// ([Get]), part of another block's ([Block.View]), a caller's ([Alias]) or the
// collector's ([Share]).
// A block that is never released is simply collected.
type Block struct {
	sealed int64 // zero while Len may still grow, and Len from then on; first, to be aligned

	Buf  []byte
	Next *Block

	// Len is how much of Buf is filled. Only the chain's writer may use it;
	// a concurrent reader goes by SealedLen.
	Len int

	Lent      bool // the chain's reader has handed out part of Buf
	Uncounted bool // the chain's writer leaves these bytes out of its pending count
	Foreign   bool // Buf is a caller's memory
	Shared    bool // Buf never changes, and is in other chains too

	guard  guard
	class  uint8        // the pool to return to
	shares atomic.Int32 // holders of Buf besides the first
	owner  *Block       // for a view, the block whose memory it shares
}

// Sizes rise in four steps per doubling, so that a power-of-two payload with a
// small header wastes a quarter of its size and not all of it.
const (
	minShift = 8
	maxShift = 26
	minSize  = 1 << minShift
	maxSize  = 1 << maxShift

	headerClass = 0 // views and aliases
	unpooled    = 2 + 4*(maxShift-minShift)
	firstClass  = 1
)

var pools [unpooled]sync.Pool

func classOf(n int) (class uint8, size int) {
	switch {
	case n <= minSize:
		return firstClass, minSize
	case n > maxSize:
		return unpooled, n
	}
	shift := bits.Len(uint(n-1)) - 3
	steps := (n-1)>>shift + 1 // 5 to 8
	return uint8(firstClass + 4*(shift+2-minShift) + steps - 4), steps << shift
}

// Get returns an empty block with room for at least n bytes. It is not zeroed,
// and may hold anybody's data, so a user's code must see only what has been filled.
func Get(n int) *Block {
	class, size := classOf(n)
	var b *Block
	if class != unpooled {
		b, _ = pools[class].Get().(*Block)
	}
	if b == nil {
		b = &Block{Buf: dirtmake.Bytes(size, size), class: class}
	}
	b.guard.taken()
	return b
}

// Copy returns a block that holds a copy of p.
func Copy(p []byte) *Block {
	b := Get(len(p))
	b.Len = copy(b.Buf, p)
	return b
}

// Alias returns a full block over p, which is never written to or pooled.
func Alias(p []byte) *Block {
	b := header(p)
	b.Foreign = true
	return b
}

// Share returns a full block over p, which must never change.
func Share(p []byte) *Block {
	b := header(p)
	b.Shared = true
	return b
}

// Join returns a block that holds a copy of up to limit bytes of the chain that starts at head.Buf[offset].
func Join(head *Block, offset, limit int) *Block {
	size := -offset
	for b := head; b != nil && size < limit; b = b.Next {
		size += b.Len
	}
	size = min(size, limit)
	all := Get(size)
	for b := head; all.Len < size; b, offset = b.Next, 0 {
		all.Len += copy(all.Buf[all.Len:size], b.Bytes()[offset:])
	}
	return all
}

// View returns a full block over p, a part of b's memory, and keeps that memory
// from being reused until the view is released.
func (b *Block) View(p []byte) *Block {
	if b.Foreign {
		return Alias(p)
	}
	v := header(p)
	if v.owner = b.owner; v.owner == nil {
		v.owner = b
	}
	v.owner.shares.Add(1)
	return v
}

// Part is View, unless p is so little of b's memory that a copy is kept instead.
func (b *Block) Part(p []byte) *Block {
	if b.Dwarfs(len(p)) {
		return Copy(p)
	}
	return b.View(p)
}

// MaxWaste is how many times its own size a run of bytes may keep alive.
const MaxWaste = 16

// Dwarfs reports whether the memory that b keeps alive is out of proportion to n
// bytes. Moving those then costs at most a sixteenth of what filling b did.
func (b *Block) Dwarfs(n int) bool { return b.Size()/MaxWaste > max(n, minSize/4) }

// Size returns how much memory b keeps alive, which for a view is all its owner's.
func (b *Block) Size() int {
	if b.owner != nil {
		return len(b.owner.Buf)
	}
	return len(b.Buf)
}

func header(p []byte) *Block {
	b, _ := pools[headerClass].Get().(*Block)
	if b == nil {
		b = new(Block)
	}
	b.Buf, b.Len = p[:len(p):len(p)], len(p)
	b.guard.taken()
	return b
}

// Bytes returns the filled part of the block, with no capacity beyond it.
func (b *Block) Bytes() []byte { return b.Buf[:b.Len:b.Len] }

// Spare returns the part of the block that is still to be filled.
func (b *Block) Spare() []byte { return b.Buf[b.Len:] }

// Shorten lowers Len to n. A caller's memory never becomes spare room.
func (b *Block) Shorten(n int) {
	if b.Len = n; b.Foreign {
		b.Buf = b.Buf[:n]
	}
}

// Seal tells a concurrent reader where the block ends.
func (b *Block) Seal() { atomic.StoreInt64(&b.sealed, int64(b.Len)) }

// SealUnseen is a cheaper Seal for a block that no reader can have reached yet.
func (b *Block) SealUnseen() { b.sealed = int64(b.Len) }

// SealedLen returns Len once the block is sealed, and zero before.
func (b *Block) SealedLen() int { return int(atomic.LoadInt64(&b.sealed)) }

// Release gives the block up. Its memory is reused once every view of it is
// released too.
func (b *Block) Release() {
	b.guard.released()
	b.Next, b.Len, b.sealed, b.Lent, b.Uncounted = nil, 0, 0, false, false
	if b.class != headerClass {
		b.unshare()
		return
	}
	if b.owner != nil {
		b.owner.unshare()
	}
	b.Buf, b.owner, b.Foreign, b.Shared = nil, nil, false, false
	pools[headerClass].Put(b)
}

// ReleaseAll releases b, which may be nil, and every block after it.
func (b *Block) ReleaseAll() {
	for b != nil {
		next := b.Next
		b.Release()
		b = next
	}
}

func (b *Block) unshare() {
	// Only a holder can add a share, so a sole holder needs no atomic write.
	if b.shares.Load() != 0 {
		if b.shares.Add(-1) >= 0 {
			return
		}
		b.shares.Store(0)
	}
	poison(b.Buf)
	if b.class != unpooled {
		pools[b.class].Put(b)
	}
}
