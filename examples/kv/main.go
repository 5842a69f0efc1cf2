// Kv is an in-memory store that speaks the Redis protocol: PING, GET, SET, DEL,
// INCR, SUBSCRIBE, UNSUBSCRIBE and PUBLISH. It shows a custom Framer, one Flush
// for a pipeline of commands, and a Group for each channel.
//
//	go run ./examples/kv
//	redis-cli -p 7001 set greeting hello
//	redis-cli -p 7001 subscribe news
//	redis-cli -p 7001 publish news hello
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

	loop, err := newServer().newEventLoop()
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
	if loop.Shutdown(ctx) != nil {
		log.Print("out of time: dropping the clients that are left")
		return netpoll.AbortAll(loop)
	}
	return nil
}
