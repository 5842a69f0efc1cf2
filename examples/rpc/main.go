// Rpc is a multiplexed RPC server and its client. Calls share one connection,
// run at the same time, are answered as they finish, and time out one by one.
//
//	go run ./examples/rpc
//	go run ./examples/rpc -timeout 1s sleep:300ms upper:hello sleep:2s
//
// With no arguments it serves. Otherwise it makes each call, all at once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/netpoll/netpoll"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7003", "address to listen on, or to call")
	timeout := flag.Duration("timeout", time.Second, "limit on each call")
	flag.Parse()
	var err error
	if flag.NArg() == 0 {
		err = serve(*addr)
	} else {
		err = callAll(*addr, *timeout, flag.Args())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(addr string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	loop, err := server{"upper": upper, "sleep": sleep}.newEventLoop()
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

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if loop.Shutdown(ctx) != nil {
		log.Print("out of time: dropping the clients that are left")
		return netpoll.AbortAll(loop)
	}
	return nil
}

func upper(arg string) (string, error) { return strings.ToUpper(arg), nil }

func sleep(arg string) (string, error) {
	d, err := time.ParseDuration(arg)
	if err != nil || d > 5*time.Second {
		return "", errors.New("want a duration of at most 5s")
	}
	time.Sleep(d)
	return "slept", nil
}

func callAll(addr string, timeout time.Duration, requests []string) error {
	c, err := dial(addr)
	if err != nil {
		return err
	}
	defer c.close()

	failures := make(chan error)
	for _, request := range requests {
		go func(request string) {
			ctx, cancel := context.WithTimeout(context.Background(), timeout)
			defer cancel()
			result, err := c.call(ctx, request)
			if err != nil {
				failures <- fmt.Errorf("%s: %w", request, err)
				return
			}
			fmt.Printf("%s: %s\n", request, result)
			failures <- nil
		}(request)
	}
	for range requests {
		err = errors.Join(err, <-failures)
	}
	return err
}
