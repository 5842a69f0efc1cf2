// Echoclient drives an echo server, checks every byte that comes back, and prints the rate.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/netpoll/netpoll"
)

const timeout = 10 * time.Second

func main() {
	addr := flag.String("addr", "127.0.0.1:7000", "the server's address")
	conns := flag.Int("conns", 50, "number of connections")
	size := flag.Int("size", 1024, "bytes in a message, at most 16 MiB")
	duration := flag.Duration("time", time.Second, "how long to run")
	flag.Parse()
	if *conns < 1 || *size < 1 || *size > 16<<20 {
		log.Fatal("-conns must be positive, and -size between 1 and 16 MiB")
	}

	type result struct {
		trips int
		err   error
	}
	results, start := make(chan result), time.Now()
	for i := 0; i < *conns; i++ {
		go func() {
			trips, err := drive(*addr, *size, start.Add(*duration))
			results <- result{trips, err}
		}()
	}
	trips := 0
	for i := 0; i < *conns; i++ {
		r := <-results
		if r.err != nil {
			log.Fatal(r.err)
		}
		trips += r.trips
	}
	fmt.Printf("%d round trips of %d bytes on %d connections, every byte checked: %.0f a second\n",
		trips, *size, *conns, float64(trips)/time.Since(start).Seconds())
}

// drive makes round trips on one connection until end.
func drive(addr string, size int, end time.Time) (trips int, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	c, err := netpoll.Dial(ctx, "tcp", addr, netpoll.WithReadTimeout(timeout), netpoll.WithWriteTimeout(timeout))
	if err != nil {
		return 0, err
	}
	defer c.Close()

	message := make([]byte, size)
	if _, err := rand.Read(message); err != nil {
		return 0, err
	}
	for ; trips == 0 || time.Now().Before(end); trips++ {
		message[0]++ // so that a repeated reply shows
		if err := roundTrip(c.Reader(), c.Writer(), message); err != nil {
			return trips, err
		}
	}
	return trips, nil
}

func roundTrip(r netpoll.Reader, w netpoll.Writer, message []byte) error {
	if _, err := w.WriteBinary(message); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	reply, err := r.Next(len(message))
	if err != nil {
		return err
	}
	if !bytes.Equal(reply, message) {
		return errors.New("the reply differs from the message")
	}
	return r.Release()
}
