// Http runs an ordinary http.Server whose idle connections hold no goroutine,
// and publishes netpoll's counters through expvar.
//
//	go run ./examples/http [-tls-cert cert.pem -tls-key key.pem]
//	curl -d hello http://127.0.0.1:7002/echo
//	curl http://127.0.0.1:7002/debug/vars
package main

import (
	"context"
	"expvar"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/nethttp"
)

const maxBody = 1 << 20

func main() {
	addr := flag.String("addr", "127.0.0.1:7002", "address to listen on")
	cert := flag.String("tls-cert", "", "PEM certificate file, to serve HTTPS")
	key := flag.String("tls-key", "", "PEM file with the certificate's key")
	flag.Parse()
	if err := run(*addr, *cert, *key); err != nil {
		log.Fatal(err)
	}
}

func run(addr, cert, key string) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	expvar.Publish("netpoll", expvar.Func(func() any { return netpoll.ReadStats() })) // at /debug/vars
	http.HandleFunc("/", hello)
	http.HandleFunc("/echo", echo)
	server := &http.Server{ReadTimeout: 30 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 64 << 10}

	ln, err := netpoll.Listen("tcp", addr) // net.Listen works too, and accepts more slowly
	if err != nil {
		return err
	}
	fmt.Println("listening on", ln.Addr())
	failed := make(chan error, 1)
	go func() {
		if cert == "" && key == "" {
			failed <- nethttp.Serve(server, ln) // in place of server.Serve(ln)
		} else {
			failed <- nethttp.ServeTLS(server, ln, cert, key)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-interrupted.Done():
	}

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		log.Print("out of time: dropping the clients that are left")
		return server.Close()
	}
	return nil
}

func hello(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }

func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(body) // there is nobody left to tell
}
