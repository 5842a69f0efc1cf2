// Micro times single methods of this library or, under the build tag upstream, of cloudwego/netpoll.
package main

import (
	"bytes"
	"fmt"
	"runtime"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/child"
)

// A batch makes a number of calls, and returns that number and how long the calls took.
// What it does to prepare them is not counted.
type batch func() (calls int, elapsed time.Duration)

// A setup makes a batch, and the function that cleans up after its last use.
type setup func() (batch, func())

var (
	names  []string
	setups = map[string]setup{}
)

func register(subject, method string, size int, s setup) {
	name := fmt.Sprintf("%s %s, %s", subject, method, formatSize(size))
	names = append(names, name)
	setups[name] = s
}

func main() {
	child.Spec()
	registerBuffers()
	registerConnections()
	child.Answer(names, func(c child.Command) (r child.Result, _ error) {
		run, cleanUp := setups[c.Case]()
		defer runtime.GC() // so that no collection runs into the other contestant's turn
		defer cleanUp()
		run() // fills pools and caches
		for start := time.Now(); time.Since(start) < c.Run; {
			calls, elapsed := run()
			r.Requests += calls
			r.Elapsed += elapsed
		}
		return r, nil
	})
}

const (
	kib = 1 << 10
	mib = 1 << 20
)

func formatSize(n int) string {
	switch {
	case n >= mib:
		return fmt.Sprint(n/mib, " MiB")
	case n >= kib:
		return fmt.Sprint(n/kib, " KiB")
	}
	return fmt.Sprint(n, " B")
}

// callsPerBatch is enough to hide the clock's cost, if the data then still fits in cache.
func callsPerBatch(size int) int { return min(max(256*kib/size, 1), 512) }

var text = append(bytes.Repeat([]byte{'x'}, 16*mib-1), '\n')

// line returns n bytes, of which only the last is a newline.
func line(n int) []byte { return text[len(text)-n:] }

// timed is a batch that needs no preparing.
func timed(calls int, run func()) batch {
	return func() (int, time.Duration) {
		start := time.Now()
		run()
		return calls, time.Since(start)
	}
}
