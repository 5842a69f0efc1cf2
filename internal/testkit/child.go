package testkit

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const roleVariable = "NETPOLL_TEST_ROLE"

// Role is what Child was given, or "" in the original process.
func Role() string { return os.Getenv(roleVariable) }

// Child returns an unstarted command that runs the current test again in a new
// process, where Role returns role. The process does not outlive the test.
// NETPOLL_TEST_EXEC names an emulator to run it under, like go test's -exec.
func Child(tb testing.TB, role string) *exec.Cmd {
	tb.Helper()
	self, err := os.Executable()
	require.NoError(tb, err)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(tb.Name()), "/", "$/^") + "$"
	argv := append(strings.Fields(os.Getenv("NETPOLL_TEST_EXEC")), self, "-test.run="+only)

	ctx, kill := context.WithTimeout(context.Background(), 4*Hang)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
	tb.Cleanup(func() {
		kill()
		_ = cmd.Wait() // fails if the test has waited already
	})
	return cmd
}

// Isolate runs body in a process of its own, where it may change process-wide
// settings. It returns that process's output.
func Isolate(tb testing.TB, body func()) string {
	tb.Helper()
	if Role() != "" {
		body()
		tb.SkipNow() // the rest of the test is the parent's
	}
	output, err := Child(tb, "isolated").CombinedOutput()
	require.NoError(tb, err, "child process:\n%s", output)
	require.NotContains(tb, string(output), "no tests to run")
	return string(output)
}
