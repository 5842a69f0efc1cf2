// Netroom is a WebSocket chat room on package net and gorilla/websocket. A message is encoded once.
// Each member has a goroutine that writes through a buffer, and flushes when its channel is empty.
package main

import (
	"bufio"
	"flag"
	"log"
	"net/http"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/netpoll/netpoll/benchmark/internal/roster"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

type member struct {
	conn   *websocket.Conn
	outbox chan []byte
}

var (
	room     roster.Roster[*member]
	writers  sync.Pool
	upgrader = websocket.Upgrader{ReadBufferSize: 1024, WriteBufferPool: new(sync.Pool)}
)

func main() {
	addr := flag.String("addr", "", "address to listen on")
	size := flag.Int("buffer", 4096, "bytes in a write buffer")
	flag.Parse()
	writers.New = func() any { return bufio.NewWriterSize(nil, *size) }
	log.Fatal(http.ListenAndServe(*addr, http.HandlerFunc(join)))
}

// join returns at once, so that net/http's memory for the request can be collected.
func join(w http.ResponseWriter, r *http.Request) {
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	m := &member{conn, make(chan []byte, 256)}
	conn.SetReadLimit(64 << 10)
	conn.SetPingHandler(func(payload string) error {
		m.send(work.WebSocketFrame(websocket.PongMessage, []byte(payload), nil))
		return nil
	})
	room.Add(m)
	go m.read()
	go m.write()
}

func (m *member) read() {
	defer close(m.outbox)
	defer room.Remove(m)
	for {
		kind, payload, err := m.conn.ReadMessage()
		if err != nil {
			return
		}
		frame := work.WebSocketFrame(byte(kind), payload, nil)
		room.Each(func(m *member) { m.send(frame) })
	}
}

// send drops a member that is too far behind.
func (m *member) send(frame []byte) {
	select {
	case m.outbox <- frame:
	default:
		m.conn.Close()
	}
}

// write borrows a buffer only while it has frames to send.
func (m *member) write() {
	defer m.conn.Close()
	for frame := range m.outbox {
		w := writers.Get().(*bufio.Writer)
		w.Reset(m.conn.NetConn())
		_, _ = w.Write(frame) // Flush reports the error
		for len(m.outbox) > 0 {
			_, _ = w.Write(<-m.outbox)
		}
		err := w.Flush()
		writers.Put(w)
		if err != nil {
			return
		}
	}
}
