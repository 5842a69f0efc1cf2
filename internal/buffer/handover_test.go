package buffer

import (
	"bytes"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/block"
)

// These tests show the race detector how bytes pass from producer to consumer.
// The two goroutines share as little else as they can, since a channel or a lock
// between them would hide a race. The root's tests cannot do this, as a LinkBuffer
// takes a lock in race builds.

func TestPipeHandsOverWithoutALock(t *testing.T) {
	var p Pipe
	handOver(t, &p.Reader, p.Release, func(piece []byte, i int, last bool) {
		if writeSomehow(&p, piece, i); i%4 != 0 || last { // some flushes publish several blocks
			p.Flush()
		}
	})
}

func TestInputHandsOverWithoutALock(t *testing.T) {
	var q Input
	handOver(t, &q.Reader, func() { q.EndLoans(); q.Untidy() }, func(piece []byte, i int, _ bool) {
		produceSomehow(&q, piece, i)
	})
}

func TestInputShrinksWhileItIsFilled(t *testing.T) {
	var (
		mu sync.Mutex
		q  Input
	)
	tidy := func() {
		if q.EndLoans(); q.Untidy() {
			mu.Lock()
			defer mu.Unlock()
			q.Shrink()
		}
	}
	handOver(t, &q.Reader, tidy, func(piece []byte, i int, _ bool) {
		mu.Lock()
		defer mu.Unlock()
		produceSomehow(&q, piece, i)
	})
}

// handOver passes a stream to produce in pieces, on another goroutine, and
// checks that q yields it. It calls release after each read.
func handOver(t *testing.T, q *Reader, release func(), produce func(piece []byte, i int, last bool)) {
	stream, done := noise[:2*miB], make(chan struct{})
	go func() {
		defer close(done)
		for rest, i := stream, 0; len(rest) > 0; i++ {
			n := min(len(rest), 1+i*i%[]int{50, 700, 6000, 50, 700, 6000, 30_000}[i%7])
			produce(rest[:n], i, n == len(rest))
			rest = rest[n:]
			awaitLenBelow(q, []int{1, 10_000}[i/16%2])
		}
	}()

	deadline := time.Now().Add(20 * time.Second)
	for rest, i := stream, 0; len(rest) > 0; i++ {
		for q.Len() == 0 {
			require.True(t, time.Now().Before(deadline), "the producer has stopped")
			runtime.Gosched()
		}
		n := min(q.Len(), 1+i*i%9000)
		sameBytes(t, rest[:n], readSomehow(q, n, i))
		release()
		rest = rest[n:]
	}
	<-done
	require.Zero(t, q.Len())
}

// awaitLenBelow keeps the consumer in the block that is being filled, where the
// two can collide. It gives up soon, so that they also run freely.
func awaitLenBelow(q *Reader, n int) {
	for i := 0; i < 20 && q.Len() >= n; i++ {
		runtime.Gosched()
	}
}

func produceSomehow(q *Input, piece []byte, how int) {
	switch how % 3 {
	case 0:
		q.Add(block.Copy(piece))
	case 1:
		feed(q, piece, q.Len()+len(piece))
	default:
		feed(q, piece, 0)
	}
}

// writeSomehow ignores errors, which would show as wrong bytes.
func writeSomehow(p *Pipe, piece []byte, how int) {
	switch how % 5 {
	case 0:
		p.Write(piece)
	case 1:
		copy(p.Extend(len(piece)+10), piece)
		_ = p.Keep(p.Pending() - 10)
	case 2:
		back, _ := p.Malloc(len(piece) / 2)
		front := len(piece) - len(back)
		copy(back, piece[front:])
		_ = p.Insert(piece[:front], len(back))
	case 3:
		var other Pipe
		other.Write(piece)
		other.MoveTo(&p.Writer)
	default:
		room, _ := p.Malloc(len(piece))
		copy(room, piece)
	}
}

func readSomehow(q *Reader, n, how int) []byte {
	switch how % 4 {
	case 0:
		return q.Clone(n)
	case 1:
		all := bytes.Join(q.Chunks(nil, 0), nil)
		q.Skip(n, nil)
		return all[:n]
	case 2:
		var slice Pipe
		slice.InitSlice(q, n)
		defer slice.Release()
		return slice.Clone(n)
	}
	return q.Next(n)
}
