// Package program lets an example's tests run its main function as a process of its own.
package program

import (
	"bufio"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const role = "example"

// Main is the body of an example's TestMain.
func Main(m *testing.M, main func()) {
	if testkit.Role() != role {
		testkit.Main(m)
		return
	}
	if err := netpoll.Configure(netpoll.Config{EdgeTriggered: testkit.Edge}); err != nil {
		log.Fatal(err)
	}
	os.Args = slices.Delete(os.Args, 1, 2) //nolint:reassign // drops the -test.run that Child adds
	main()
}

// Command returns an unstarted command that runs the example.
func Command(t *testing.T, args ...string) *exec.Cmd {
	cmd := testkit.Child(t, role)
	cmd.Args = append(cmd.Args, args...)
	return cmd
}

// A Server is an example that is listening.
type Server struct {
	Addr net.Addr
	cmd  *exec.Cmd
	log  strings.Builder
}

// Start runs the example on a free loopback port, with a leak check on the
// test's own process. When the test ends, the example must stop cleanly.
func Start(t *testing.T, args ...string) *Server {
	testkit.CheckLeaks(t)
	s := &Server{cmd: Command(t, append(args, "-addr", "127.0.0.1:0")...)}
	s.cmd.Stderr = &s.log
	stdout, err := s.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, s.cmd.Start())
	t.Cleanup(func() {
		if s.cmd.ProcessState == nil && runtime.GOOS != "windows" {
			_ = s.cmd.Process.Signal(syscall.SIGTERM) // if it has exited already, Wait says how
			s.Wait(t)
		}
	})

	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	s.Addr, err = net.ResolveTCPAddr("tcp", strings.TrimSpace(strings.TrimPrefix(line, "listening on ")))
	require.NoError(t, err)
	return s
}

// Interrupt sends SIGINT. Windows cannot, so there it skips the rest of the test.
func (s *Server) Interrupt(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("cannot signal a process")
	}
	require.NoError(t, s.cmd.Process.Signal(os.Interrupt))
}

// Wait checks that the example exits with status 0, and has logged no panic.
func (s *Server) Wait(t *testing.T) {
	err := s.cmd.Wait()
	require.NoError(t, err, "%s", &s.log)
	require.NotContains(t, s.log.String(), "panic")
}
