// Redcon serves GET and SET on tidwall/redcon, from the same kind of store as examples/kv.
package main

import (
	"bytes"
	"flag"
	"log"
	"sync"

	"github.com/tidwall/redcon"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:7001", "address to listen on")
	flag.Parse()

	var mu sync.RWMutex
	values := map[string]string{}
	log.Fatal(redcon.ListenAndServe(*addr, func(c redcon.Conn, cmd redcon.Command) {
		switch name, args := cmd.Args[0], cmd.Args[1:]; {
		case len(args) == 1 && bytes.EqualFold(name, []byte("GET")):
			mu.RLock()
			value, ok := values[string(args[0])]
			mu.RUnlock()
			if ok {
				c.WriteBulkString(value)
			} else {
				c.WriteNull()
			}
		case len(args) == 2 && bytes.EqualFold(name, []byte("SET")):
			mu.Lock()
			values[string(args[0])] = string(args[1])
			mu.Unlock()
			c.WriteString("OK")
		default:
			c.WriteError("ERR unknown command")
		}
	}, nil, nil))
}
