package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/mux"
)

// A client makes calls from any number of goroutines over one connection.
type client struct {
	conn    netpoll.Connection
	queue   *mux.ShardQueue // requests that arrive together share one Flush
	closed  chan struct{}
	lastID  atomic.Uint64
	waiting sync.Map // a call's id to its chan message
}

func dial(addr string) (*client, error) {
	c := &client{closed: make(chan struct{})}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	conn, err := netpoll.Dial(ctx, "tcp", addr,
		netpoll.WithFramer(framer),
		netpoll.WithMaxMessageSize(headerSize+maxText),
		netpoll.WithWriteTimeout(10*time.Second),
		netpoll.WithOnPrepare(c.prepare),
	)
	if err != nil {
		return nil, err
	}
	c.conn, c.queue = conn, mux.NewShardQueue(mux.ShardSize, conn)
	return c, nil
}

// prepare runs before the connection can receive anything, or close.
func (c *client) prepare(conn netpoll.Connection) context.Context {
	_ = conn.SetOnRequest(c.onReply) // neither can fail
	_ = conn.AddCloseCallback(func(netpoll.Connection) error {
		close(c.closed)
		return nil
	})
	return context.Background()
}

func (c *client) onReply(_ context.Context, conn netpoll.Connection) error {
	reply, err := readMessage(conn.Reader())
	if err != nil {
		return conn.Close()
	}
	if replies, ok := c.waiting.LoadAndDelete(reply.id); ok { // or else the call has given up
		replies.(chan message) <- reply
	}
	return nil
}

// call waits for the reply or for ctx. A timeout leaves the connection, and its other calls, as they are.
func (c *client) call(ctx context.Context, request string) (string, error) {
	if len(request) > maxText {
		return "", errTooLarge
	}
	id, replies := c.lastID.Add(1), make(chan message, 1)
	c.waiting.Store(id, replies)
	defer c.waiting.Delete(id)
	c.queue.Add(func() (netpoll.Writer, bool) {
		buf := netpoll.NewLinkBuffer()
		_, err := buf.WriteBinary(message{id: id, text: request}.encode())
		return buf, err != nil
	})

	var reply message
	select {
	case reply = <-replies:
	case <-ctx.Done():
		return "", ctx.Err()
	case <-c.closed:
		if len(replies) == 0 {
			return "", fmt.Errorf("connection closed: %w", netpoll.CloseCause(c.conn))
		}
		reply = <-replies
	}
	if reply.failed {
		return "", errors.New(reply.text)
	}
	return reply.text, nil
}

func (c *client) close() { c.conn.Close() }
