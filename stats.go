package netpoll

import (
	"errors"
	"io"
)

// Stats is a snapshot of the process's connections.
type Stats struct {
	Open        int // connections, accepted or dialled, that still hold a descriptor
	Paused      int // of those, the ones whose input buffer is full
	BusyWorkers int // workers that are running a callback; a custom Runner's are not counted

	Accepted    int64 // connections accepted so far
	BytesIn     int64 // read so far; with TLS, the handshake and then plain text
	BytesOut    int64 // sent so far, likewise
	BufferBytes int64 // input that is buffered and unread

	Closed CloseCounts
}

// CloseCounts counts closed connections by their [CloseCause].
type CloseCounts struct {
	Local    int64 // by Close or Detach
	Peer     int64 // after the peer closed cleanly
	Error    int64 // a reset or other failure, a failed handshake, or a bad or slow frame
	Limit    int64 // ErrMessageTooLarge or ErrWriteBufferFull
	Idle     int64 // ErrMaxIdleTime
	Shutdown int64 // ErrShutdown
	Aborted  int64 // ErrAborted
	Panic    int64 // ErrPanic
}

// ReadStats takes a snapshot. It glances at every open connection, and stops none.
func ReadStats() Stats {
	var s Stats
	for _, r := range pollers.all() {
		s.BusyWorkers += r.workers.Busy()
		s.Accepted += r.accepted.Load()
		s.BytesIn += r.bytesIn.Load()
		s.BytesOut += r.bytesOut.Load()
		for kind, total := range s.Closed.byKind() {
			*total += r.closed[kind].Load()
		}
	}
	eachConnection(func(c *connection) {
		s.Open++
		s.BufferBytes += int64(max(c.Len(), 0))
		if c.state.has(paused) {
			s.Paused++
		}
	})
	return s
}

const closeKinds = 8

func (c *CloseCounts) byKind() [closeKinds]*int64 {
	return [...]*int64{&c.Local, &c.Peer, &c.Limit, &c.Idle, &c.Shutdown, &c.Aborted, &c.Panic, &c.Error}
}

// closeKindOf returns cause's index in byKind.
func closeKindOf(cause error) int {
	if cause == errClosedLocally {
		return 0
	}
	if cause == io.EOF {
		return 1
	}
	if errors.Is(cause, ErrWriteBufferFull) {
		return 2
	}
	for i, sentinel := range [...]error{ErrMessageTooLarge, ErrMaxIdleTime, ErrShutdown, ErrAborted, ErrPanic} {
		if errors.Is(cause, sentinel) {
			return 2 + i
		}
	}
	return closeKinds - 1
}
