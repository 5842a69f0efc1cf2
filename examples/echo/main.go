// Echo sends every byte back to the client that sent it.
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
	addr := flag.String("addr", "127.0.0.1:7000", "address to listen on")
	flag.Parse()
	if err := run(*addr); err != nil {
		log.Fatal(err)
	}
}

func run(addr string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	loop, err := netpoll.NewEventLoop(echo, netpoll.WithWriteTimeout(30*time.Second))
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

// echo blocks in Write while the client is not reading. Input then piles up to
// the read buffer limit, and TCP slows the client down.
func echo(_ context.Context, c netpoll.Connection) error {
	r := c.Reader()
	data, err := r.Next(r.Len()) // on loan until Release
	if err == nil {
		_, err = c.Write(data)
	}
	if err != nil {
		return c.Close()
	}
	return r.Release()
}
