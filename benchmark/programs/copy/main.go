// Copy serves with io.Copy: to and from a backend if it has one, and otherwise from a file.
package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/netecho"
	"github.com/netpoll/netpoll/benchmark/internal/stream"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	listener := child.Must(stream.Listen(spec.Network, spec.Addr))
	if spec.Backend != "" {
		netecho.Serve(listener, proxy(spec.Backend))
	} else {
		netecho.Serve(listener, download(spec.Size))
	}
}

func proxy(address string) func(net.Conn) error {
	return func(c net.Conn) error {
		backend := child.Must(stream.DialContext(context.Background(), "tcp", address))
		go func() {
			defer backend.Close()
			_, _ = io.Copy(backend, c) // the load notices an error
		}()
		_, err := io.Copy(c, backend)
		return err
	}
}

// download sends the whole file for each byte that it reads.
func download(size int) func(net.Conn) error {
	// The process ends by being killed, so the file loses its name at once and is reopened through /proc.
	original := child.Must(os.CreateTemp("", "netpoll-benchmark-"))
	child.Check(os.Remove(original.Name()))
	child.Must(original.Write(work.Noise(size, 0)))
	return func(c net.Conn) error {
		file := child.Must(os.Open(fmt.Sprint("/proc/self/fd/", original.Fd())))
		defer file.Close()
		for request := make([]byte, 1); ; {
			if _, err := c.Read(request); err != nil {
				return err
			}
			child.Must(file.Seek(0, io.SeekStart))
			if _, err := io.Copy(c, file); err != nil {
				return err
			}
		}
	}
}
