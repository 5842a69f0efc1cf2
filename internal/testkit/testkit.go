// Package testkit holds what the black-box tests share: servers and connected
// pairs on loopback, waits that end on events, a leak check, log capture and
// child processes.
package testkit

import (
	"fmt"
	"log/slog"
	"os"
	"testing"

	"github.com/netpoll/netpoll"
)

// Edge reports whether NETPOLL_TEST_EDGE=1 selected edge-triggered mode.
var Edge = os.Getenv("NETPOLL_TEST_EDGE") == "1"

// Main is the body of a TestMain. It fails the run if the tests, taken
// together, leave anything behind, be it only a poller or an idle worker.
func Main(m *testing.M) {
	config := netpoll.Config{EdgeTriggered: Edge, Logger: slog.New(slog.NewTextHandler(&sink, nil))}
	if err := netpoll.Configure(config); err != nil {
		panic(err)
	}
	if Role() != "" {
		os.Exit(m.Run())
	}
	before := baseline()
	code := m.Run()
	if code == 0 {
		undoInitialize()
		if leaks := before.settle(true); leaks != "" {
			fmt.Fprintf(os.Stderr, "FAIL: the suite leaked:\n%s\n", leaks)
			code = 1
		}
	}
	os.Exit(code)
}

// Pattern returns n bytes that do not repeat at any block size, so a lost,
// doubled or misplaced piece shows in a comparison.
func Pattern(n int) []byte {
	p := make([]byte, n)
	x := uint32(n) | 1
	for i := range p {
		x = x*1664525 + 1013904223
		p[i] = byte(x >> 24)
	}
	return p
}
