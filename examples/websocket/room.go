package main

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"github.com/netpoll/netpoll"
)

const (
	maxHandshake = 8 << 10
	maxMessage   = 64 << 10
	maxBacklog   = 1 << 20 // bytes queued for one member

	timeout = 5 * time.Second // for the handshake, a frame that has begun, and a write
)

type room struct {
	members netpoll.Group

	// Every frame is sent under mu, so that none can follow a close frame.
	mu      sync.Mutex
	closed  bool
	scratch bytes.Buffer
}

// newEventLoop serves the room, and pings each member that has been silent for pingAfter.
func (r *room) newEventLoop(pingAfter time.Duration) (netpoll.EventLoop, error) {
	ping := func(c netpoll.Connection) { r.send(c, ws.NewPingFrame(nil)) }
	onConnect := func(ctx context.Context, c netpoll.Connection) context.Context {
		if upgrade(c) != nil || r.join(c) != nil || netpoll.SetReadIdle(c, pingAfter, ping) != nil {
			c.Close()
		}
		return ctx
	}
	return netpoll.NewEventLoop(r.onFrame,
		netpoll.WithOnConnect(onConnect),
		netpoll.WithFramer(framer{}), // which sees only what follows OnConnect
		netpoll.WithWriteBufferLimit(maxBacklog),
		netpoll.WithReadTimeout(timeout),
		netpoll.WithWriteTimeout(timeout),
	)
}

// upgrade makes the HTTP handshake.
func upgrade(c netpoll.Connection) error {
	_ = c.SetReadDeadline(time.Now().Add(timeout)) // if c has closed, Upgrade fails too
	_, err := ws.Upgrader{ReadBufferSize: 1024}.Upgrade(&struct {
		io.LimitedReader
		io.Writer
	}{io.LimitedReader{R: c, N: maxHandshake}, c})
	if err != nil {
		return err
	}
	return c.SetReadTimeout(timeout) // in place of the deadline
}

// join needs no counterpart, as a connection leaves its groups when it closes.
func (r *room) join(c netpoll.Connection) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return netpoll.Send(c, r.encode(goodbye(ws.StatusGoingAway)))
	}
	return r.members.Add(c)
}

// send queues a frame for one member. After a close frame, it closes the connection.
func (r *room) send(c netpoll.Connection, frame ws.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed && netpoll.Send(c, r.encode(frame)) != nil || frame.Header.OpCode == ws.OpClose {
		c.Close() // what is queued still goes out
	}
}

// broadcast queues a frame for every member. After a close frame, the room sends nothing more.
func (r *room) broadcast(frame ws.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.members.Send(r.encode(frame))
		r.closed = frame.Header.OpCode == ws.OpClose
	}
}

// encode can reuse one buffer, because neither kind of Send keeps its argument.
func (r *room) encode(frame ws.Frame) []byte {
	r.scratch.Reset()
	ws.MustWriteFrame(&r.scratch, frame)
	return r.scratch.Bytes()
}

func goodbye(status ws.StatusCode) ws.Frame {
	return ws.NewCloseFrame(ws.NewCloseFrameBody(status, ""))
}
