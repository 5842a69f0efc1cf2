package testkit

import (
	"os"
	"strings"
	"sync"
	"testing"
)

// sink receives the library's log. Main installs it once, because Configure is
// not synchronised with running connections.
var sink logSink

type logSink struct {
	mu       sync.Mutex
	captures map[*Logs]struct{}
}

func (s *logSink) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.captures) == 0 {
		return os.Stderr.Write(p)
	}
	for logs := range s.captures {
		logs.text.Write(p)
	}
	return len(p), nil
}

// Logs is what the library has logged, one record a line.
type Logs struct{ text strings.Builder }

// CaptureLogs diverts the library's log from stderr until the test ends.
func CaptureLogs(tb testing.TB) *Logs {
	logs := new(Logs)
	sink.mu.Lock()
	defer sink.mu.Unlock()
	if sink.captures == nil {
		sink.captures = map[*Logs]struct{}{}
	}
	sink.captures[logs] = struct{}{}
	tb.Cleanup(func() {
		sink.mu.Lock()
		defer sink.mu.Unlock()
		delete(sink.captures, logs)
	})
	return logs
}

func (l *Logs) String() string {
	sink.mu.Lock()
	defer sink.mu.Unlock()
	return l.text.String()
}

// Await waits until the log contains text.
func (l *Logs) Await(tb testing.TB, text string) {
	tb.Helper()
	if !poll(func() bool { return strings.Contains(l.String(), text) }) {
		tb.Fatalf("the log lacks %q:\n%s", text, l)
	}
}
