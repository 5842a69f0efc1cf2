package scheduling

import (
	"context"
	"io"
	"net"
	"os/exec"
	"regexp"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// The runtime preempts only while its monitor thread is awake, and that sleeps when the process does.
func TestComputingHandlerIsPreemptedInAProcessThatWasIdle(t *testing.T) {
	testkit.OnPollers(t, 1, 1, func() {
		waited := make(chan time.Duration, 1)
		s := testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
			var ran atomic.Bool
			go ran.Store(true) // needs the only P
			start := time.Now()
			for !ran.Load() {
				continue
			}
			waited <- time.Since(start)
			return testkit.ConsumeAll(ctx, c)
		})
		testkit.TimedTrial(t, fairDelay, func() error {
			c, peer := s.Connect(t)
			defer c.Close()
			// A shell sends the byte, as a system call of ours would wake the monitor.
			socket, err := peer.(*net.TCPConn).File()
			require.NoError(t, err)
			defer socket.Close()
			sender := exec.Command("sh", "-c", "sleep 0.1; printf x")
			sender.Stdout = socket
			require.NoError(t, sender.Start())
			took := testkit.Await(t, waited)
			require.NoError(t, sender.Wait())
			return testkit.Within(2*fairDelay, took, "preemption")
		})
	})
}

// A caller's memory may be a file mapping, whose page faults wait for the disk.
// The world can stop during such a send only if the scheduler knows of the call,
// and then a stack dump, which stops the world, can catch a goroutine inside it.
func TestWorldCanStopDuringASendOfTheCallersMemory(t *testing.T) {
	if testkit.Portable || runtime.GOMAXPROCS(0) == 1 {
		t.Skip("needs our own sends, and a second P to watch them from")
	}
	inCall := regexp.MustCompile(`\[syscall.*\n(.+\n)*.*/sys\.Send`)
	for name, header := range map[string]string{"alone": "", "in a chain": "header"} {
		header := header
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			go io.Copy(io.Discard, peer) //nolint:errcheck // ends with the connection
			go func(w netpoll.Writer) {
				for w.Flush() == nil {
					_, _ = w.WriteString(header)
					_, _ = w.WriteBinary(testkit.Overflow())
				}
			}(c.Writer())
			testkit.Eventually(t, func() bool { return inCall.MatchString(testkit.Stacks()) }, "a send in the syscall state")
		})
	}
}
