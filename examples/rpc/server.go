package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/netpoll/netpoll"
)

const (
	// maxCalls is how many calls of one connection run at once. Further requests
	// stay unread, which slows the client down.
	maxCalls = 128

	// maxBacklog is how many bytes of replies are queued for one connection.
	maxBacklog = 1 << 20
)

type method func(arg string) (result string, err error)

// A server is its methods, by name.
type server map[string]method

// slotsKey finds, in a connection's context, a channel with an element for each running call.
type slotsKey struct{}

func (s server) newEventLoop() (netpoll.EventLoop, error) {
	return netpoll.NewEventLoop(s.onRequest,
		netpoll.WithFramer(framer),
		netpoll.WithMaxMessageSize(headerSize+maxText),
		netpoll.WithWriteBufferLimit(maxBacklog),
		netpoll.WithReadTimeout(10*time.Second),
		netpoll.WithWriteTimeout(10*time.Second),
		netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
			return context.WithValue(context.Background(), slotsKey{}, make(chan struct{}, maxCalls))
		}),
	)
}

func (s server) onRequest(ctx context.Context, c netpoll.Connection) error {
	request, err := readMessage(c.Reader())
	if err != nil {
		return c.Close()
	}
	slots := ctx.Value(slotsKey{}).(chan struct{})
	slots <- struct{}{}
	release := netpoll.Hold(c) // a half-close or Shutdown now waits for the reply
	go func() {
		reply(c, s.answer(request).encode(), func() { <-slots; release() })
	}()
	return nil
}

// reply calls done once the frame is queued, or c has closed. While the queue is
// full the call keeps its slot, but no goroutine. So a client that does not read
// is slowed down, and neither loses replies nor piles them up.
func reply(c netpoll.Connection, frame []byte, done func()) {
	err := netpoll.Send(c, frame)
	if errors.Is(err, netpoll.ErrWriteBufferFull) {
		if err = netpoll.AfterRoom(c, len(frame), func() { reply(c, frame, done) }); err == nil {
			return
		}
	}
	if err != nil {
		c.Close()
	}
	done()
}

func (s server) answer(request message) message {
	name, arg, _ := strings.Cut(request.text, ":")
	method, ok := s[name]
	if !ok {
		return message{id: request.id, failed: true, text: fmt.Sprintf("no method %.40q", name)}
	}
	result, err := method(arg)
	if len(result) > maxText {
		err = errTooLarge
	}
	if err != nil {
		result = err.Error()
	}
	return message{id: request.id, failed: err != nil, text: result}
}
