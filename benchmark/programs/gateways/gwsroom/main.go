// Gwsroom is a WebSocket chat room on gws, with its Broadcaster.
package main

import (
	"flag"
	"log"

	"github.com/lxzan/gws"

	"github.com/netpoll/netpoll/benchmark/internal/roster"
)

type room struct {
	gws.BuiltinEventHandler
	members roster.Roster[*gws.Conn]
}

func main() {
	addr := flag.String("addr", "", "address to listen on")
	flag.Parse()
	log.Fatal(gws.NewServer(new(room), &gws.ServerOption{ReadMaxPayloadSize: 64 << 10}).Run(*addr))
}

func (r *room) OnOpen(c *gws.Conn) { r.members.Add(c) }

func (r *room) OnClose(c *gws.Conn, _ error) { r.members.Remove(c) }

func (r *room) OnMessage(_ *gws.Conn, message *gws.Message) {
	defer message.Close()
	b := gws.NewBroadcaster(message.Opcode, message.Bytes())
	defer b.Close()
	r.members.Each(func(c *gws.Conn) { _ = b.Broadcast(c) }) // gws closes a connection that fails
}
