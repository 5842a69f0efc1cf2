// Package work describes what a trial asks of its server and of its load.
package work

import "time"

// A Protocol says what the load sends and what it expects in return.
type Protocol int

// The protocols.
const (
	Echo     Protocol = iota // a length-prefixed frame, and the same frame back
	HTTP                     // a GET request, and Greeting back
	Download                 // one byte, and the Size bytes of Noise back
	Room                     // WebSocket messages of Size bytes from one connection, and the same messages on every connection
)

// Greeting is the body of every HTTP reply.
const Greeting = "hello\n"

// A Spec is given to every process of a trial. Each reads the fields that concern it.
type Spec struct {
	Network string // tcp, unix or udp
	Addr    string
	Backend string // a TCP echo server for the server to call, if any

	Protocol  Protocol
	Size      int     // bytes in a frame, prefix included
	Conns     int     // busy connections
	Idle      int     // further connections, silent after one request
	Depth     int     // requests sent together on a connection; 0 means 1
	Rate      float64 // requests a second; 0 means as fast as replies come
	DialRate  float64 // connections opened a second; 0 means as fast as they are served
	Unordered bool    // requests sent together may be answered in any order
	Redial    bool    // a new connection for each request
	HalfFrame bool    // idle connections go silent in the middle of a frame

	Sleep      time.Duration // the handler sleeps
	Burn       int           // the handler computes for this many steps
	SlowConns  int           // further connections, with frames a byte longer, for each of which the handler computes for about 50 ms
	Clone      bool          // the handler copies each frame to the heap
	FlushEach  bool          // flush each reply, even if more requests are buffered
	HangUp     bool          // the floor closes after replying, which leaves the client no port in TIME_WAIT
	Mux        bool          // a goroutine per request, and replies through a ShardQueue
	Timeouts   bool          // set read and write timeouts for every request
	NetListen  bool          // serve package net's listener, as frameworks do
	Runner     bool          // run handlers with a custom Runner
	MaxMessage int           // the message limit of a Limited server

	Variant Variant
}

// Neighbours are the other goroutines of a contestant's process.
type Neighbours struct {
	Computing int  // loop for ever
	Garbage   bool // one keeps the collector busy
}

// A Variant tells apart two contestants that are the same program.
type Variant string

// The variants.
const (
	Framed        Variant = "framed"
	Guarded       Variant = "guarded" // with every option that the guide recommends for a server open to strangers
	Limited       Variant = "limited" // framed, with MaxMessage
	Sending       Variant = "send"
	Heartbeat     Variant = "heartbeat" // with SetReadIdle
	EdgeTriggered Variant = "edge"
	Standard      Variant = "standard" // Hertz on its standard transport
)
