// Load drives a server from one raw epoll thread.
package main

import (
	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/load"
)

func main() {
	child.Load(child.Must(load.Connect(child.Spec())).Run)
}
