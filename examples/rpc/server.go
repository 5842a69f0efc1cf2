package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/netpoll/netpoll"
)

// maxCalls is how many calls of one connection run at once. Further requests
// stay unread, which slows the client down.
const maxCalls = 128

type method func(arg string) (result string, err error)

// A server is its methods, by name.
type server map[string]method

// slotsKey finds, in a connection's context, a channel with an element for each running call.
type slotsKey struct{}

func (s server) newEventLoop() (netpoll.EventLoop, error) {
	return netpoll.NewEventLoop(s.onRequest,
		netpoll.WithFramer(framer),
		netpoll.WithMaxMessageSize(headerSize+maxText),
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
		defer release()
		// Write is safe from many goroutines. Unlike a ShardQueue it waits, so a
		// client that does not read cannot pile up replies.
		if _, err := c.Write(s.answer(request).encode()); err != nil {
			c.Close()
		}
		<-slots
	}()
	return nil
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
