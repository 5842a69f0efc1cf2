package main

import (
	"bytes"
	"context"
	"time"

	"github.com/netpoll/netpoll"
)

// A server is what all connections share.
type server struct {
	db     store
	broker broker
}

func newServer() *server {
	return &server{
		db:     store{values: map[string]string{}},
		broker: broker{channels: map[string]*netpoll.Group{}},
	}
}

// A session is one connection's state. It needs no lock, as its handler and its close callback never overlap.
type session struct {
	*server
	conn       netpoll.Connection
	subscribed map[string]bool
}

func (srv *server) newEventLoop() (netpoll.EventLoop, error) {
	return netpoll.NewEventLoop(nil,
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			s := &session{server: srv, conn: c, subscribed: map[string]bool{}}
			_ = c.SetOnRequest(s.onRequest) // neither can fail
			_ = c.AddCloseCallback(s.onClose)
			return context.Background()
		}),
		netpoll.WithFramer(commandFramer{}),
		netpoll.WithMaxMessageSize(maxCommand),
		netpoll.WithReadTimeout(30*time.Second), // for a command that has begun, not for a quiet client
		netpoll.WithWriteTimeout(30*time.Second),
	)
}

// maxBatch bounds the replies that are gathered for one Flush.
const maxBatch = 64 << 10

// onRequest is called with at least one whole command. It goes on to serve
// those behind it, so that a pipeline's replies cost one system call.
func (s *session) onRequest(_ context.Context, c netpoll.Connection) error {
	r, w := c.Reader(), c.Writer()
	input, _ := r.Peek(r.Len()) // asking for what is buffered cannot fail
	served := 0
	for room := make([][]byte, 0, 4); w.MallocLen() < maxBatch; {
		args, size, _ := parse(input[served:], room)
		if size == 0 {
			break // a partial or invalid command is the framer's business
		}
		s.execute(args, reply{w})
		served += size
	}
	_ = r.Skip(served)
	if err := w.Flush(); err != nil {
		return c.Close()
	}
	return r.Release()
}

// execute runs one command. Its words are on loan, so it copies those it keeps.
func (s *session) execute(words [][]byte, r reply) {
	if len(words) == 0 {
		return
	}
	switch name, args := words[0], words[1:]; {
	case is(name, "subscribe") && len(args) > 0:
		s.subscribe(args)
	case is(name, "unsubscribe"):
		s.unsubscribe(args, r)
	case len(s.subscribed) > 0 && is(name, "ping") && len(args) <= 1:
		r.raw("*2\r\n$4\r\npong\r\n") // a subscriber expects only arrays
		r.bulk(string(bytes.Join(args, nil)))
	case len(s.subscribed) > 0:
		r.raw("-ERR only SUBSCRIBE, UNSUBSCRIBE and PING are allowed while subscribed\r\n")
	case is(name, "publish") && len(args) == 2:
		r.integer(int64(s.broker.publish(args[0], args[1])))
	case is(name, "get") && len(args) == 1:
		s.db.get(args[0], r)
	case is(name, "set") && len(args) == 2:
		s.db.set(args[0], args[1], r)
	case is(name, "incr") && len(args) == 1:
		s.db.incr(args[0], r)
	case is(name, "del") && len(args) > 0:
		s.db.del(args, r)
	case is(name, "ping") && len(args) == 0:
		r.raw("+PONG\r\n")
	case is(name, "ping") && len(args) == 1:
		r.bulk(string(args[0]))
	default:
		r.raw("-ERR unknown command, or wrong number of arguments\r\n")
	}
}

// is reports whether word spells the lower-case name, in either case.
func is(word []byte, name string) bool {
	if len(word) != len(name) {
		return false
	}
	for i, b := range word {
		if b|0x20 != name[i] {
			return false
		}
	}
	return true
}
