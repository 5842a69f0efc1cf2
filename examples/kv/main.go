// Kv is an in-memory store that speaks the Redis protocol: PING, GET, SET, DEL
// and INCR. It shows a custom Framer, and one Flush for a pipeline of commands.
//
//	go run ./examples/kv
//	redis-cli -p 7001 set greeting hello
//	redis-benchmark -p 7001 -t ping,set,get,incr -P 16 -q
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/netpoll/netpoll"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7001", "address to listen on")
	flag.Parse()
	if err := run(*addr); err != nil {
		log.Fatal(err)
	}
}

func run(addr string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db := &store{values: map[string]string{}}
	loop, err := netpoll.NewEventLoop(db.onRequest,
		netpoll.WithFramer(commandFramer{}),
		netpoll.WithMaxMessageSize(maxCommand),
		netpoll.WithReadTimeout(30*time.Second), // for a command that has begun, not for a quiet client
		netpoll.WithWriteTimeout(30*time.Second),
	)
	if err != nil {
		return err
	}
	ln, err := netpoll.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Println("listening on", ln.Addr())
	context.AfterFunc(interrupted, func() { ln.Close() }) // which ends Serve
	if err := loop.Serve(ln); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return loop.Shutdown(ctx)
}

// maxBatch bounds the replies that are gathered for one Flush.
const maxBatch = 64 << 10

// onRequest is called with at least one whole command. It goes on to serve
// those behind it, so that a pipeline's replies cost one system call.
func (db *store) onRequest(_ context.Context, c netpoll.Connection) error {
	r, w := c.Reader(), c.Writer()
	input, _ := r.Peek(r.Len()) // asking for what is buffered cannot fail
	served := 0
	for room := make([][]byte, 0, 4); w.MallocLen() < maxBatch; {
		args, size, _ := parse(input[served:], room)
		if size == 0 {
			break // a partial or invalid command is the framer's business
		}
		db.execute(args, reply{w})
		served += size
	}
	_ = r.Skip(served)
	if err := w.Flush(); err != nil {
		return c.Close()
	}
	return r.Release()
}
