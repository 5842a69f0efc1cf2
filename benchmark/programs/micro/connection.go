package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netpoll"
)

func registerConnections() {
	for _, method := range readers {
		for _, size := range method.sizes {
			register("Connection", method.name, size, connectionReads(size, func(c netpoll.Connection) { method.call(c.Reader(), size) }))
		}
	}
	for _, method := range writers {
		for _, size := range method.sizes {
			register("Connection", method.name, size, connectionWrites(size, func(c netpoll.Connection) { method.call(c.Writer(), line(size)) }))
		}
	}
	into := make([]byte, len(text))
	for _, size := range allSizes {
		register("Connection", "Read", size, connectionReads(size, func(c netpoll.Connection) { child.Must(io.ReadFull(c, into[:size])) }))
		register("Connection", "Write", size, connectionWrites(size, func(c netpoll.Connection) { child.Must(c.Write(line(size))) }))
	}
	for _, producers := range []int{1, 16, 256} {
		register("ShardQueue", fmt.Sprintf("Add, %d at a time", producers), 128, queueAdds(producers, 128))
	}
}

// callsPerTrip is enough to keep the round trip to the peer from hiding what the calls cost.
func callsPerTrip(size int) int { return min(max(mib/size, 1), 16384) }

// connect returns a connection to a peer, on package net, that answers each run of so many bytes with reply.
// The peer shares the core, so its time and the kernel's count towards every contestant's.
func connect(run int, reply []byte) (netpoll.Connection, func()) {
	listener := child.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	c := child.Must(netpoll.DialConnection("tcp", listener.Addr().String(), 10*time.Second))
	peer := child.Must(listener.Accept())
	var running sync.WaitGroup
	running.Go(func() {
		defer peer.Close()
		for buf, left := make([]byte, 64*kib), run; ; {
			n, err := peer.Read(buf)
			if err != nil {
				return
			}
			if left -= n; left == 0 {
				child.Must(peer.Write(reply))
				left = run
			}
		}
	})
	return c, func() { child.Check(c.Close()); running.Wait() }
}

// connectionReads asks the peer for a batch of data, and reads it as it arrives.
func connectionReads(size int, read func(netpoll.Connection)) setup {
	return func() (batch, func()) {
		calls := callsPerTrip(size)
		c, cleanUp := connect(1, bytes.Repeat(line(size), calls))
		return timed(calls, func() {
			child.Must(c.Write(line(1)))
			for range calls {
				read(c)
			}
			child.Check(c.Reader().Release())
		}), cleanUp
	}
}

// connectionWrites writes and flushes a batch, and waits until the peer has it all.
func connectionWrites(size int, write func(netpoll.Connection)) setup {
	return func() (batch, func()) {
		calls := callsPerTrip(size)
		c, cleanUp := connect(calls*size, line(1))
		return timed(calls, func() {
			for range calls {
				write(c)
			}
			child.Check(c.Writer().Flush())
			awaitPeer(c)
		}), cleanUp
	}
}

func queueAdds(producers, size int) setup {
	calls := callsPerTrip(size)
	return func() (batch, func()) {
		c, cleanUp := connect(calls*size, line(1))
		queue := netpoll.NewShardQueue(netpoll.ShardSize, c)
		produce := func() {
			for range calls / producers {
				buffer := netpoll.NewLinkBuffer(size)
				put(buffer, line(size))
				queue.Add(func() (netpoll.Writer, bool) { return buffer, false })
			}
		}
		return timed(calls, func() {
			for range producers {
				go produce()
			}
			awaitPeer(c)
		}), func() { child.Check(queue.Close()); cleanUp() }
	}
}

func awaitPeer(c netpoll.Connection) {
	child.Must(c.Reader().ReadByte())
	child.Check(c.Reader().Release())
}
