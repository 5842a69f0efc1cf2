//go:build netpoll_debug

package block

import (
	"runtime"
	"sync/atomic"
)

// Poison fills released memory, so that a use after release shows.
const Poison byte = 0xDD

var onLoan atomic.Int64

// OnLoan counts the blocks that were taken and are neither released nor collected.
func OnLoan() int { return int(onLoan.Load()) }

// A guard catches a double release and keeps the count of blocks on loan.
type guard struct{ loan *loan }

// A loan is an object apart, and too big for the allocator to batch with
// others, so that its finalizer runs as soon as its block is unreachable.
type loan struct {
	out atomic.Bool
	_   [16]byte
}

func (g *guard) taken() {
	if g.loan == nil {
		g.loan = new(loan)
		runtime.SetFinalizer(g.loan, func(l *loan) {
			if l.out.Load() {
				onLoan.Add(-1)
			}
		})
	}
	g.loan.out.Store(true)
	onLoan.Add(1)
}

func (g *guard) released() {
	if !g.loan.out.Swap(false) {
		panic("netpoll: block released twice")
	}
	onLoan.Add(-1)
}

func poison(p []byte) {
	p[0] = Poison
	for n := 1; n < len(p); n *= 2 {
		copy(p[n:], p[:n])
	}
}
