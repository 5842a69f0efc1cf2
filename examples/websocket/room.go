package main

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/mux"
)

const (
	maxHandshake = 8 << 10
	maxMessage   = 64 << 10
	maxBacklog   = 1 << 20 // bytes queued for one client

	timeout = 5 * time.Second // for the handshake, a frame that has begun, and a write
)

type room struct {
	// A set of *member. Not a map under a lock: dropping a member during a
	// broadcast may run its close callback there and then.
	members sync.Map
}

type memberKey struct{}

func (r *room) newEventLoop() (netpoll.EventLoop, error) {
	return netpoll.NewEventLoop(r.onFrame,
		netpoll.WithOnConnect(r.join),
		netpoll.WithFramer(framer{}),
		netpoll.WithReadTimeout(timeout),
		netpoll.WithWriteTimeout(timeout),
	)
}

// join makes the HTTP handshake. The framer sees only what follows OnConnect.
func (r *room) join(ctx context.Context, c netpoll.Connection) context.Context {
	slow := time.AfterFunc(timeout, func() { c.Close() })
	defer slow.Stop()
	_, err := ws.Upgrade(struct {
		io.Reader
		io.Writer
	}{io.LimitReader(c, maxHandshake), c})
	if err != nil {
		c.Close()
		return ctx
	}

	m := &member{conn: c, outbox: mux.NewShardQueue(1, c), state: ws.StateServerSide}
	r.members.Store(m, nil)
	_ = c.AddCloseCallback(func(netpoll.Connection) error { // in time: teardown waits for OnConnect
		r.members.Delete(m)
		return nil
	})
	return context.WithValue(ctx, memberKey{}, m)
}

func (r *room) onFrame(ctx context.Context, c netpoll.Connection) error {
	m := ctx.Value(memberKey{}).(*member)
	frame, err := ws.ReadFrame(c) // whole already, so this does not wait
	if err != nil {
		return c.Close()
	}
	if message, ok := m.receive(frame); ok {
		encoded := ws.MustCompileFrame(message)
		r.each(func(m *member) { m.send(encoded) })
	}
	return nil
}

func (r *room) dismissAll(status ws.StatusCode) {
	var all sync.WaitGroup
	r.each(func(m *member) {
		all.Add(1)
		go func() {
			defer all.Done()
			m.dismiss(status)
		}()
	})
	all.Wait()
}

func (r *room) each(visit func(*member)) {
	r.members.Range(func(m, _ any) bool {
		visit(m.(*member))
		return true
	})
}
