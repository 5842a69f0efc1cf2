package main

import (
	"bytes"
	"slices"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpoll"
)

func registerBuffers() {
	for _, method := range readers {
		for _, size := range method.sizes {
			register("LinkBuffer", method.name, size, bufferReads(size, put, method.call))
			if size > 1 {
				register("LinkBuffer", method.name+" across blocks", size, bufferReads(size, scatter(size), method.call))
			}
		}
	}
	for _, method := range writers {
		for _, size := range method.sizes {
			register("LinkBuffer", method.name, size, bufferWrites(size, method.call))
		}
	}
	for _, size := range allSizes {
		register("LinkBuffer", "New+Bytes+Close", size, bufferLives(size))
	}
}

// scatter fills a buffer so that every read of the given size spans at least two blocks.
func scatter(size int) func(netpoll.Writer, []byte) {
	return func(w netpoll.Writer, p []byte) {
		for piece := range slices.Chunk(p, min(size/2, 8*kib)) {
			appendCopy(w, piece)
		}
	}
}

// bufferReads times the reads and the Release that follows them.
func bufferReads(size int, fill func(netpoll.Writer, []byte), read func(netpoll.Reader, int)) setup {
	return func() (batch, func()) {
		calls, buffer := callsPerBatch(size), netpoll.NewLinkBuffer(0)
		data := bytes.Repeat(line(size), calls)
		return func() (int, time.Duration) {
			fill(buffer, data)
			child.Check(buffer.Flush())
			start := time.Now()
			for range calls {
				read(buffer, size)
			}
			child.Check(buffer.Release())
			elapsed := time.Since(start)
			expect(buffer.Len(), 0)
			return calls, elapsed
		}, func() { child.Check(buffer.Close()) }
	}
}

// bufferWrites times the writes, and what it takes to flush and free what they wrote.
func bufferWrites(size int, write func(netpoll.Writer, []byte)) setup {
	return func() (batch, func()) {
		calls, buffer := callsPerBatch(size), netpoll.NewLinkBuffer(0)
		return timed(calls, func() {
			for range calls {
				write(buffer, line(size))
			}
			child.Check(buffer.Flush())
			expect(buffer.Len(), calls*size)
			child.Check(buffer.Skip(calls * size))
			child.Check(buffer.Release())
		}), func() { child.Check(buffer.Close()) }
	}
}

// bufferLives times a buffer that holds a single message.
func bufferLives(size int) setup {
	return func() (batch, func()) {
		calls := callsPerBatch(size)
		return timed(calls, func() {
			for range calls {
				buffer := netpoll.NewLinkBuffer(size)
				put(buffer, line(size))
				child.Check(buffer.Flush())
				expect(len(buffer.Bytes()), size)
				child.Check(buffer.Close())
			}
		}), func() {}
	}
}
