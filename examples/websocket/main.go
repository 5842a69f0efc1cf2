// Websocket is a broadcast chat on gobwas/ws: each message goes to every client,
// its sender included. It shows a Group, and SetReadIdle. An idle client holds no
// goroutine, a silent one is pinged, and one that reads too slowly is dropped
// without delaying the rest.
//
//	go run -C examples/websocket .
//
// Then, in a browser's console:
//
//	s = new WebSocket("ws://127.0.0.1:7004"); s.onmessage = e => console.log(e.data)
//	s.send("hello")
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

	"github.com/gobwas/ws"

	"github.com/netpoll/netpoll"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7004", "address to listen on")
	flag.Parse()
	if err := run(*addr); err != nil {
		log.Fatal(err)
	}
}

func run(addr string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	chat := new(room)
	loop, err := chat.newEventLoop(30 * time.Second)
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

	chat.broadcast(goodbye(ws.StatusGoingAway))
	ctx, cancel := context.WithTimeout(context.Background(), 2*timeout)
	defer cancel()
	if loop.Shutdown(ctx) != nil {
		log.Print("out of time: dropping the clients that are left")
		return netpoll.AbortAll(loop)
	}
	return nil
}
