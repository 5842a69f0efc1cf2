// Nbiohttp serves the handler of examples/http with nbio's own HTTP server.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/lesismal/nbio/logging"
	"github.com/lesismal/nbio/nbhttp"
)

func main() {
	addr := flag.String("addr", "", "address to listen on")
	flag.Parse()
	logging.SetLevel(logging.LevelNone)
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	engine := nbhttp.NewEngine(nbhttp.Config{
		Network:       "tcp",
		Addrs:         []string{*addr},
		Handler:       http.DefaultServeMux,
		MaxLoad:       1 << 20,
		KeepaliveTime: 30 * time.Second,
	})
	if err := engine.Start(); err != nil {
		log.Fatal(err)
	}
	select {}
}
