// Netrelay is a TCP relay on package net: io.Copy each way, which splices on Linux.
package main

import (
	"flag"
	"io"
	"log"
	"net"
)

func main() {
	addr := flag.String("addr", "", "address to listen on")
	to := flag.String("to", "", "address to relay to")
	flag.Parse()
	ln, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	for {
		client, err := ln.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go tunnel(client, *to)
	}
}

func tunnel(client net.Conn, to string) {
	defer client.Close()
	backend, err := net.Dial("tcp", to)
	if err != nil {
		log.Print(err)
		return
	}
	defer backend.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		relay(backend, client)
	}()
	relay(client, backend)
	<-done
}

// relay passes on src's bytes and then their end. An error ends both directions.
func relay(dst, src net.Conn) {
	if _, err := io.Copy(dst, src); err != nil || dst.(*net.TCPConn).CloseWrite() != nil {
		dst.Close()
		src.Close()
	}
}
