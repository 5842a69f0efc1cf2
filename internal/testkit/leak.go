package testkit

import (
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/netpoll/netpoll"
)

// CheckLeaks fails the test if a descriptor or goroutine created from now on
// outlives its cleanups. Call it first. It sees the whole process, so a test
// that calls it may have parallel subtests but cannot be parallel itself.
// It does not wait for pollers and idle workers to end: [Main] does, once.
func CheckLeaks(tb testing.TB) {
	tb.Helper()
	netpoll.Initialize() // so that a test which counts or limits resources finds the pollers running
	before := baseline()
	tb.Cleanup(func() {
		if tb.Failed() {
			return
		}
		if leaks := before.settle(false); leaks != "" {
			tb.Errorf("leaked:\n%s", leaks)
		}
	})
}

// Descriptors counts the open descriptors other than pipes and pollers. It is 0 on Windows.
func Descriptors() int { return len(descriptors(false)) }

// Goroutines counts the goroutines other than pollers and idle workers.
func Goroutines() int { return len(goroutines(false)) }

// A census maps the identity of each resource to its description.
type census map[string]string

// takeCensus counts pollers and idle workers only if it is to be strict.
func takeCensus(strict bool) census {
	all := goroutines(strict)
	for _, d := range descriptors(strict) {
		all[d] = d
	}
	return all
}

// baseline first starts what lives as long as the process: the runtime's poller.
func baseline() census {
	if ln, err := net.Listen("tcp", loopback); err == nil {
		_ = ln.Close()
	}
	return takeCensus(true)
}

// undoInitialize gives the pollers the use that they may be waiting for.
func undoInitialize() {
	if ln, err := net.Listen("tcp", loopback); err == nil {
		if c, err := netpoll.DialConnection("tcp", ln.Addr().String(), Hang); err == nil {
			_ = c.Close()
		}
		_ = ln.Close()
	}
}

// settle waits for everything newer than the census to go, and describes what stays.
func (before census) settle(strict bool) string {
	var leaks []string
	poll(func() bool {
		leaks = leaks[:0]
		for id, description := range takeCensus(strict) {
			if _, old := before[id]; !old {
				leaks = append(leaks, description)
			}
		}
		return len(leaks) == 0
	})
	return strings.Join(leaks, "\n\n")
}

func goroutines(strict bool) census {
	found := census{}
	for _, stack := range strings.Split(Stacks(), "\n\n") {
		if id, _, _ := strings.Cut(stack, " ["); !strings.Contains(stack, "os/signal.loop") && (strict || !resident(stack)) {
			found[id] = stack
		}
	}
	return found
}

// resident reports whether a goroutine may outlive a test for a moment. The innermost frame
// of this module decides, so a worker stuck in a handler is still a leak.
func resident(stack string) bool {
	const module = "github.com/netpoll/netpoll"
	for _, line := range strings.Split(stack, "\n") {
		if name, ours := strings.CutPrefix(strings.TrimPrefix(line, "created by "), module); ours {
			return strings.HasPrefix(name, "/internal/worker.") || strings.HasPrefix(name, "/internal/kqueue.") ||
				strings.HasPrefix(name, "/internal/sched.(*Turns).") || strings.HasPrefix(name, ".(*poller).")
		}
	}
	return false
}

// Stacks returns the stack of every goroutine. It stops the world to do so.
func Stacks() string {
	for size := 64 << 10; ; size *= 4 {
		buf := make([]byte, size)
		if n := runtime.Stack(buf, true); n < size {
			return string(buf[:n])
		}
	}
}
