package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/netpoll/netpoll"
)

// maxCalls is how many calls of one connection run at once. Further requests
// stay unread, which slows the client down.
const maxCalls = 128

type method func(arg string) (result string, err error)

// A server answers from goroutines of its own. netpoll knows nothing of those:
// after a half-close or Shutdown it keeps a connection open only while a
// callback runs. So the server has to wait for its calls in both cases.
type server struct {
	methods    map[string]method
	background sync.RWMutex // held for reading by each call that runs outside a callback
}

// drain waits for the calls in the background. Later ones run inside OnRequest,
// where Shutdown waits for them.
func (s *server) drain() { s.background.Lock() }

type callsKey struct{}

func callsOf(ctx context.Context) *calls { return ctx.Value(callsKey{}).(*calls) }

func (s *server) newEventLoop() (netpoll.EventLoop, error) {
	return netpoll.NewEventLoop(s.onRequest,
		netpoll.WithFramer(framer),
		netpoll.WithMaxMessageSize(headerSize+maxText),
		netpoll.WithReadTimeout(10*time.Second),
		netpoll.WithWriteTimeout(10*time.Second),
		netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
			return context.WithValue(context.Background(), callsKey{}, newCalls())
		}),
		netpoll.WithOnDisconnect(func(ctx context.Context, _ netpoll.Connection) {
			callsOf(ctx).awaitAtMost(0)
		}),
	)
}

func (s *server) onRequest(ctx context.Context, c netpoll.Connection) error {
	running := callsOf(ctx)
	for {
		request, err := readMessage(c.Reader())
		if err != nil {
			running.awaitAtMost(0)
			return c.Close()
		}
		s.start(c, running, request)
		// Once the client has half-closed, OnDisconnect may be over already and
		// cannot wait for this call. Read on to the end, and wait there.
		if c.IsActive() {
			return nil
		}
	}
}

func (s *server) start(c netpoll.Connection, running *calls, request message) {
	running.awaitAtMost(maxCalls - 1)
	if !s.background.TryRLock() {
		s.answer(c, request)
		return
	}
	running.add(1)
	go func() {
		defer s.background.RUnlock()
		defer running.add(-1)
		s.answer(c, request)
	}()
}

// answer uses Write, which is safe from many goroutines. Unlike a ShardQueue it
// waits, so a client that does not read cannot pile up replies.
func (s *server) answer(c netpoll.Connection, request message) {
	result, err := s.invoke(request.text)
	if len(result) > maxText {
		err = errTooLarge
	}
	if err != nil {
		result = err.Error()
	}
	if _, err := c.Write(message{request.id, err != nil, result}.encode()); err != nil {
		c.Close()
	}
}

func (s *server) invoke(request string) (string, error) {
	name, arg, _ := strings.Cut(request, ":")
	if method, ok := s.methods[name]; ok {
		return method(arg)
	}
	return "", fmt.Errorf("no method %.40q", name)
}

// calls counts the calls that one connection has in the background.
type calls struct {
	changed *sync.Cond
	count   int
}

func newCalls() *calls { return &calls{changed: sync.NewCond(new(sync.Mutex))} }

func (c *calls) add(n int) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	c.count += n
	c.changed.Broadcast()
}

func (c *calls) awaitAtMost(n int) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for c.count > n {
		c.changed.Wait()
	}
}
