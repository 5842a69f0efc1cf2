// Proxy relays TCP connections. A slow reader slows its sender down, and a
// half-close passes through in either direction.
//
//	go run ./examples/proxy -to 127.0.0.1:7000
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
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
		if err := tunnel(ctx, client, to); err != nil {
			log.Printf("%v: %v", client.RemoteAddr(), err)
		}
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

	ctx, cancel := context.WithTimeout(context.Background(), grace+5*time.Second)
	defer cancel()
	return loop.Shutdown(ctx)
}

// tunnel returns, and closes both connections, once both directions have ended or either has failed.
func tunnel(ctx context.Context, client netpoll.Connection, to string) error {
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	backend, err := netpoll.Dial(ctx, "tcp", to)
	if err != nil {
		return err
	}
	defer backend.Close()

	ended := make(chan error, 2)
	go func() { ended <- relay(backend, client) }()
	go func() { ended <- relay(client, backend) }()
	stopping := netpoll.ShuttingDown(client)
	var outOfTime <-chan time.Time
	for open := 2; open > 0 && err == nil; {
		select {
		case err = <-ended:
			open--
		case <-stopping:
			stopping, outOfTime = nil, time.After(grace)
		case <-outOfTime:
			err = netpoll.ErrShutdown
		}
	}
	return err
}

// relay passes on src's bytes, as fast as dst takes them, and then their end.
func relay(dst, src netpoll.Connection) error {
	if _, err := io.Copy(dst, src); err != nil {
		return err
	}
	return netpoll.CloseWrite(dst)
}
