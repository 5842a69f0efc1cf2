// Proxy relays TCP connections. A slow reader slows its sender down, and a
// half-close passes through in either direction. An idle tunnel holds no goroutine.
//
//	go run ./examples/proxy -to 127.0.0.1:7000
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/netpoll/netpoll"
)

// grace is how long open tunnels may go on once the proxy is told to stop.
const grace = 2 * time.Second

func main() {
	addr := flag.String("addr", "127.0.0.1:7005", "address to listen on")
	to := flag.String("to", "", "address to relay to (required)")
	limit := flag.Int("max-conns", 1000, "clients served at once; the rest wait")
	flag.Parse()
	if err := run(*addr, *to, *limit); err != nil {
		log.Fatal(err)
	}
}

func run(addr, to string, limit int) error {
	if _, _, err := net.SplitHostPort(to); err != nil {
		return fmt.Errorf("-to: %w", err)
	}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// OnConnect, since the backend may be the first to speak.
	onConnect := func(ctx context.Context, client netpoll.Connection) context.Context {
		tunnel(client, to)
		return ctx
	}
	loop, err := netpoll.NewEventLoop(nil, netpoll.WithOnConnect(onConnect), netpoll.WithMaxConnections(limit))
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
	return shutDown(loop)
}

// tunnel joins the client to a new connection to the backend. Relay closes both in the end.
func tunnel(client netpoll.Connection, to string) {
	done := func(err error) {
		if err != nil {
			log.Printf("%v: %v", client.RemoteAddr(), err)
		}
	}
	backend, err := netpoll.DialConnection("tcp", to, 5*time.Second)
	if err != nil {
		client.Close()
		done(err)
		return
	}
	netpoll.Relay(client, backend, done)
}

// shutDown gives every tunnel its grace. Shutdown alone would give it only to the busy ones.
func shutDown(loop netpoll.EventLoop) error {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	for netpoll.ReadStats().Open > 0 && ctx.Err() == nil {
		time.Sleep(grace / 100)
	}
	_ = loop.Shutdown(ctx) // out of time, it ends the tunnels that are left

	ctx, cancel = context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if loop.Shutdown(ctx) != nil { // their last bytes may still be on the way
		log.Print("out of time: dropping the clients that are left")
		return netpoll.AbortAll(loop)
	}
	return nil
}
