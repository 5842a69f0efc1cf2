// Package mux lets many goroutines share the write side of one connection,
// as multiplexed protocols need.
package mux

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/hook"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/sched"
)

// ShardSize is GOMAXPROCS at start-up, the customary size for [NewShardQueue].
// This package never reads it.
var ShardSize = runtime.GOMAXPROCS(0)

const (
	// maxYields bounds how long the worker waits for a batch to stop growing.
	maxYields = 4
	// maxBatch bounds the messages, a block each, that await one Flush, and the
	// slice that is kept for reuse.
	maxBatch = 1024
	// maxBatchBytes bounds their size, so that a getter is not called long before its message can be sent.
	maxBatchBytes = 256 << 10
	// maxDelay bounds how long messages are kept back for a peer whose queue is full.
	maxDelay = 10 * time.Second
)

var (
	errClosed = errors.New("mux: queue is already closed")
	errExited = fmt.Errorf("%w: runtime.Goexit", netpoll.ErrPanic)
)

// A WriterGetter produces one message, or reports with isNil that there is none.
// It is called at most once, on the queue's worker, and must not close the queue
// or its connection: either may wait for that worker.
type WriterGetter func() (buf netpoll.Writer, isNil bool)

// A ShardQueue sends messages from any number of goroutines over one connection,
// whole and in the order they were added. Messages that arrive together share
// one Flush. An idle queue holds no goroutine.
//
// What the socket has no room for waits in the connection's own queue, as after
// [netpoll.Send], and holds no goroutine either. Once that is full, further messages
// are kept back for a peer that goes on reading, for up to ten seconds. After that,
// or once it has taken nothing for a second (less under a small limit), the connection is reset with
// [netpoll.ErrWriteBufferFull]. Any other kind of Connection is simply flushed.
//
// While messages are queued the connection is held as by [netpoll.Hold], so they
// reach a peer that has half-closed, and Shutdown waits for them.
//
// If Append or Flush fails, or a getter panics, the queue closes the connection
// and drops the getters that remain. A TCP peer then sees a reset, unless the
// connection was closed already.
type ShardQueue struct {
	conn     netpoll.Connection
	work     func()         // q.run, bound once so that starting it allocates nothing
	spare    []WriterGetter // the previous batch's slice; only the worker touches it
	deferred bool           // the last batch was left in the connection's queue; likewise

	mu      sync.Mutex
	idle    sync.Cond // signalled when running becomes false
	pending []WriterGetter
	release func() // ends the worker's hold on the connection
	running bool   // a worker exists; implied by len(pending) > 0
	closed  bool
	failed  bool
}

// NewShardQueue returns a queue that writes to conn. Nothing else may use conn's
// Writer while the queue does.
//
// The first argument, a shard count, is ignored: Add holds its lock for a single
// append, and one list keeps the messages in order.
func NewShardQueue(_ int, conn netpoll.Connection) (queue *ShardQueue) {
	q := &ShardQueue{conn: conn}
	q.work = q.run
	q.idle.L = &q.mu
	return q
}

// Add queues getters and returns without waiting for I/O.
// After Close or a failure, Add does nothing.
func (q *ShardQueue) Add(gts ...WriterGetter) {
	q.mu.Lock()
	if q.closed || q.failed || len(gts) == 0 {
		q.mu.Unlock()
		return
	}
	q.pending = append(q.pending, gts...)
	start := !q.running
	if start {
		q.running, q.release = true, netpoll.Hold(q.conn)
	}
	q.mu.Unlock()
	if start {
		runner.Go(nil, q.work) //nolint:staticcheck // a Runner tells queue work by its nil context
	}
}

// Close stops intake and waits until all that was queued is flushed, or dropped
// after a failure. It leaves the connection open, and may be called from the
// connection's close callbacks. A second call returns an error at once.
func (q *ShardQueue) Close() error {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return errClosed
	}
	for q.closed = true; q.running; {
		q.idle.Wait()
	}
	q.mu.Unlock()
	if q.deferred {
		_ = q.conn.Writer().Flush() // if this fails, the connection's queue goes on alone or has been reset
	}
	return nil
}

// run is the worker: it sends batches until none is left.
func (q *ShardQueue) run() {
	err := errExited
	defer func() {
		if p := recover(); p != nil {
			logging.Panic(p)
			err = fmt.Errorf("%w: %v", netpoll.ErrPanic, p)
		}
		if err != nil {
			q.fail(err)
		}
	}()
	for {
		if failed := q.send(q.gather()); failed != nil || q.retire() {
			err = failed
			return
		}
	}
}

// gather takes the pending getters once their number stops growing.
//
// The scheduler runs a new goroutine ahead of those already runnable, so without
// yielding the worker would flush each message alone, just before its siblings
// add theirs. When nothing else is queued on the P a yield returns at once.
func (q *ShardQueue) gather() []WriterGetter {
	q.mu.Lock()
	defer q.mu.Unlock()
	for seen, yields := 0, 0; seen < len(q.pending) && yields < maxYields; yields++ {
		seen = len(q.pending)
		q.mu.Unlock()
		sched.Requeue()
		q.mu.Lock()
	}
	batch := q.pending
	q.pending, q.spare = q.spare, nil
	return batch
}

// send writes a batch, and keeps its slice for the next but one.
func (q *ShardQueue) send(batch []WriterGetter) error {
	w, giveUp := q.conn.Writer(), clock.Now().Add(maxDelay)
	messages, size := 0, 0
	for _, get := range batch {
		if messages == maxBatch || size >= maxBatchBytes {
			if err := q.flush(w, giveUp); err != nil {
				return err
			}
			messages, size = 0, 0
		}
		buf, isNil := get()
		if messages++; isNil {
			continue
		}
		if ours, _ := buf.(*netpoll.LinkBuffer); ours != nil {
			size += ours.Len() + ours.MallocLen()
		}
		if err := w.Append(buf); err != nil {
			return err
		}
	}
	if cap(batch) <= maxBatch {
		clear(batch)
		q.spare = batch[:0]
	}
	return q.flush(w, giveUp)
}

func (q *ShardQueue) flush(w netpoll.Writer, giveUp clock.Instant) (err error) {
	q.deferred, err = hook.FlushOrQueue(w, giveUp)
	return err
}

// retire gives up the worker's role if nothing is pending, and reports whether it did.
func (q *ShardQueue) retire() bool {
	q.mu.Lock()
	if len(q.pending) > 0 {
		q.mu.Unlock()
		return false
	}
	release := q.release
	q.running = false
	q.idle.Broadcast()
	q.mu.Unlock()
	release() // last, since it may lead to teardown and so to Close
	return true
}

// fail stops the queue for good. The worker retires before it calls Close, since
// that may run a close callback, which may close the queue, on this very goroutine.
func (q *ShardQueue) fail(cause error) {
	q.mu.Lock()
	q.failed, q.pending = true, nil
	q.mu.Unlock()
	hook.Abandon(q.conn, cause) // first, as ending the hold could close it cleanly
	q.retire()
	_ = q.conn.Close()
}
