// Nbioroom is a WebSocket chat room on nbio.
package main

import (
	"flag"
	"log"
	"net/http"

	"github.com/lesismal/nbio/logging"
	"github.com/lesismal/nbio/nbhttp"
	"github.com/lesismal/nbio/nbhttp/websocket"

	"github.com/netpoll/netpoll/benchmark/internal/roster"
)

func main() {
	addr := flag.String("addr", "", "address to listen on")
	flag.Parse()
	logging.SetLevel(logging.LevelNone)

	var room roster.Roster[*websocket.Conn]
	upgrader := websocket.NewUpgrader()
	upgrader.OnOpen(room.Add)
	upgrader.OnClose(func(c *websocket.Conn, _ error) { room.Remove(c) })
	upgrader.OnMessage(func(_ *websocket.Conn, kind websocket.MessageType, payload []byte) {
		room.Each(func(c *websocket.Conn) { _ = c.WriteMessage(kind, payload) }) // nbio closes a connection that fails
	})
	upgrader.Engine = nbhttp.NewEngine(nbhttp.Config{
		Network:                 "tcp",
		Addrs:                   []string{*addr},
		MaxLoad:                 1 << 20,
		MaxWriteBufferSize:      1 << 20,
		ReleaseWebsocketPayload: true,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = upgrader.Upgrade(w, r, nil) // it answers a bad request itself
		}),
	})
	if err := upgrader.Engine.Start(); err != nil {
		log.Fatal(err)
	}
	select {}
}
