// Hello serves one request and prints the reply. The install tests build it as it
// is, through the swap, and with the import path changed to ours.
package main

import (
	"context"
	"fmt"
	"log"
	"reflect"
	"time"

	"github.com/cloudwego/netpoll"
	"github.com/cloudwego/netpoll/mux"
)

func greet(_ context.Context, c netpoll.Connection) error {
	name, err := c.Reader().Until('\n')
	check(err)
	reply := netpoll.NewLinkBuffer()
	_, err = reply.WriteString("hello, " + string(name))
	check(err)
	queue := mux.NewShardQueue(mux.ShardSize, c)
	queue.Add(func() (netpoll.Writer, bool) { return reply, false })
	return queue.Close()
}

func main() {
	ln, err := netpoll.CreateListener("tcp", "127.0.0.1:0")
	check(err)
	loop, err := netpoll.NewEventLoop(greet)
	check(err)
	go func() { check(loop.Serve(ln)) }()

	c, err := netpoll.DialConnection("tcp", ln.Addr().String(), time.Minute)
	check(err)
	check(c.SetReadTimeout(time.Minute))
	_, err = fmt.Fprintln(c, reflect.TypeOf(netpoll.Config{}).PkgPath())
	check(err)
	reply, err := c.Reader().Until('\n')
	check(err)
	fmt.Print(string(reply))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
