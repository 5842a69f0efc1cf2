package buffer

import (
	"sync/atomic"

	"github.com/bytedance/gopkg/lang/dirtmake"

	"github.com/netpoll/netpoll/internal/block"
)

// A Log stores messages once for any number of readers, each of which has a [Cursor].
//
// It has one writer at a time, and the readers take no lock. The Log refers only
// to its last chunk, and each chunk to the next, so the collector frees whatever
// lies behind the slowest cursor.
type Log struct {
	end    atomic.Int64 // of the published messages
	staged int64        // the end once Publish is called
	last   *chunk
	run    int // bytes added since the last Restart, which the size of a new chunk follows
}

// growth is the size of a new chunk, as a multiple of the bytes before it.
const growth = 3

// A chunk holds whole messages. Its bytes never change once they are published.
type chunk struct {
	data  []byte
	start int64 // the position of data[0]
	next  atomic.Pointer[chunk]
}

// End returns the position after the last published message. Any goroutine may call it.
func (l *Log) End() int64 { return l.end.Load() }

// Stage adds a copy of p, which must not be empty, and returns a cursor at its start.
// A new chunk has at most maxChunk bytes, unless p needs more.
func (l *Log) Stage(p []byte, maxChunk int) Cursor {
	at := Cursor{l.last, l.staged}
	if at.chunk == nil || len(p) > len(at.chunk.data)-int(at.position-at.chunk.start) {
		size := max(min(growth*l.run, maxChunk)/len(p), 1) * len(p) // the next messages are likely to be as long
		at.chunk = &chunk{data: dirtmake.Bytes(size, size), start: at.position}
		if l.last != nil {
			l.last.next.Store(at.chunk)
		}
		l.last = at.chunk
	}
	copy(at.chunk.data[at.position-at.chunk.start:], p)
	l.staged, l.run = l.staged+int64(len(p)), min(l.run+len(p), maxChunk)
	return at
}

// Publish lets cursors see what has been staged.
func (l *Log) Publish() { l.end.Store(l.staged) }

// Restart makes the next chunks so small that any run of messages is worth sharing.
func (l *Log) Restart() { l.run = min(l.run, maxGathered*block.MaxWaste/growth) }

// Rest lets go of the last chunk. Cursors that exist cannot reach any later message.
func (l *Log) Rest() { l.last, l.run = nil, 0 }

// A Cursor is a reader's place in a [Log].
type Cursor struct {
	chunk    *chunk
	position int64
}

// Position returns how many bytes of the log lie before the cursor.
func (c *Cursor) Position() int64 { return c.position }

// next passes over the messages before end that lie in one chunk. There must be some.
func (c *Cursor) next(end int64) []byte {
	next := c.chunk.next.Load()
	if next != nil && next.start == c.position {
		c.chunk, next = next, next.next.Load()
	}
	if next != nil {
		end = min(end, next.start)
	}
	p := c.chunk.data[c.position-c.chunk.start : end-c.chunk.start]
	c.position = end
	return p
}

// Feed moves messages before end to q, uncopied, until that holds enough bytes for a send.
func (c *Cursor) Feed(q *Queue, end int64, enough int) {
	for c.position < end && q.Len() < enough {
		q.Add(block.Share(c.next(end)))
	}
}

// Finish moves all the messages before end to q, where they may stay for long. So
// it copies those that are too little of their chunk to justify keeping it alive.
func (c *Cursor) Finish(q *Queue, end int64) {
	for c.position < end {
		if p := c.next(end); len(p) <= maxGathered || len(p) < len(c.chunk.data)/block.MaxWaste {
			q.Write(p)
		} else {
			q.Add(block.Share(p))
		}
	}
}
