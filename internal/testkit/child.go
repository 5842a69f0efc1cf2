package testkit

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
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

// InOwnProcess runs body, with a leak check, in a child process, where it may
// change or measure the whole process. Its waiting overlaps that of other tests.
func InOwnProcess(t *testing.T, body func()) {
	t.Helper()
	t.Parallel()
	Isolate(t, func() {
		CheckLeaks(t)
		body()
	})
}

// OnPollers runs body, with a leak check, in a child process that has the given
// numbers of pollers and Ps.
func OnPollers(t *testing.T, pollers, procs int, body func()) {
	t.Helper()
	Isolate(t, func() {
		runtime.GOMAXPROCS(procs)
		require.NoError(t, netpoll.SetNumLoops(pollers))
		CheckLeaks(t)
		body()
	})
}

// A Partner is a child process that runs the same test in a role, and exchanges lines with it.
type Partner struct {
	*exec.Cmd
	orders  io.WriteCloser
	reports *bufio.Scanner
}

// Order returns once the partner has carried out line.
func (p Partner) Order(t *testing.T, line string) {
	t.Helper()
	Send(t, p.orders, line+"\n")
	var failure strings.Builder
	for p.reports.Scan() {
		if p.reports.Text() == "done" {
			return
		}
		fmt.Fprintln(&failure, p.reports.Text())
	}
	t.Fatalf("the child process failed to %q:\n%s", line, &failure)
}

// StartPartner starts a Partner, which inherits files from descriptor 3 on.
func StartPartner(t *testing.T, role string, files ...*os.File) Partner {
	t.Helper()
	cmd := Child(t, role)
	cmd.ExtraFiles, cmd.Stderr = files, os.Stderr
	orders, err := cmd.StdinPipe()
	require.NoError(t, err)
	reports, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return Partner{cmd, orders, bufio.NewScanner(reports)}
}

// Obey is the partner's side of Order.
func Obey(do func(line string)) {
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); fmt.Println("done") {
		do(orders.Text())
	}
}
