package process

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestLoggerOutput(t *testing.T) {
	for name, set := range map[string]func(){
		"SetLoggerOutput": func() { netpoll.SetLoggerOutput(markedStdout) },
		"Configure":       func() { _ = netpoll.Configure(netpoll.Config{LoggerOutput: markedStdout}) },
	} {
		t.Run(name, func(t *testing.T) {
			output := outputOfAPanic(t, set)
			assert.Regexp(t, "redirected: .*a handler's bug", output)
			assert.Equal(t, 1, strings.Count(output, "a handler's bug"))
		})
	}
}

var markedStdout = testkit.WriterFunc(func(p []byte) (int, error) {
	_, err := os.Stdout.WriteString("redirected: " + string(p))
	return len(p), err
})

func TestLogsGoToASlogLogger(t *testing.T) {
	t.Parallel()
	output := testkit.Isolate(t, func() {
		r, w := io.Pipe()
		logger := slog.New(slog.NewJSONHandler(w, nil)).With("service", "mine")
		require.NoError(t, netpoll.Configure(netpoll.Config{EdgeTriggered: testkit.Edge, Logger: logger}))
		testkit.Send(t, testkit.DialNet(t, testkit.Serve(t, buggyHandler).Addr), "x")

		var record struct{ Level, Service, Stack string }
		require.NoError(t, testkit.Await(t, testkit.Go(func() error { return json.NewDecoder(r).Decode(&record) })))
		assert.Equal(t, "ERROR", record.Level)
		assert.Equal(t, "mine", record.Service)
		assert.Contains(t, record.Stack, "buggyHandler")
	})
	require.NotContains(t, output, "a handler's bug", "nothing goes to stderr as well")
}

func TestPanicLeavesItsStackWhenTheLogIsDiscarded(t *testing.T) {
	silent := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelError + 1}))
	for name, discard := range map[string]func(){
		"SetLoggerOutput": func() { netpoll.SetLoggerOutput(io.Discard) },
		"nil":             func() { netpoll.SetLoggerOutput(nil) },
		"LoggerOutput":    func() { _ = netpoll.Configure(netpoll.Config{LoggerOutput: io.Discard}) },
		"Logger":          func() { _ = netpoll.Configure(netpoll.Config{Logger: silent}) },
	} {
		t.Run(name, func(t *testing.T) {
			output := outputOfAPanic(t, discard)
			assert.Regexp(t, "a handler's bug.*buggyHandler", output)
		})
	}
}

func buggyHandler(context.Context, netpoll.Connection) error { panic("a handler's bug") }

// outputOfAPanic returns what a process prints that calls configure and then has a handler panic.
func outputOfAPanic(t *testing.T, configure func()) string {
	t.Helper()
	return testkit.Isolate(t, func() {
		configure()
		c := testkit.DialNet(t, testkit.Serve(t, buggyHandler).Addr)
		testkit.Send(t, c, "x")
		testkit.ExpectClosed(t, c)
	})
}
