//go:build unix

package listener

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// answerWith is a handler that tells which server it belongs to.
func answerWith(name byte) netpoll.OnRequest {
	return func(ctx context.Context, c netpoll.Connection) error {
		_ = testkit.ConsumeAll(ctx, c)
		return testkit.FlushBytes(c, []byte{name})
	}
}

// ask makes one request on a new connection, and returns the name of the server that answered.
func ask(addr net.Addr) (name byte, err error) {
	c, err := net.DialTimeout(addr.Network(), addr.String(), testkit.Hang)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	time.Sleep(time.Millisecond) // lets Shutdown find the connection silent, and spares the ports
	reply := []byte{'?'}
	_ = c.SetDeadline(time.Now().Add(testkit.Hang))
	if _, err = c.Write(reply); err == nil {
		_, err = c.Read(reply)
	}
	return reply[0], err
}

func TestHandOverUnderLoadDropsNoRequest(t *testing.T) {
	const oldServer, newServer = 0, 1
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		if testkit.Role() == "heir" {
			testkit.Obey(func(string) {
				ln, err := net.FileListener(os.NewFile(3, "listener"))
				require.NoError(t, err)
				testkit.ServeOn(t, ln, answerWith(newServer))
			})
			return
		}
		s := testkit.ServeOn(t, testkit.Listen(t, network), answerWith(oldServer))
		var answers [2]atomic.Int64
		over, stop := testkit.Gate(t)
		defer stop()
		var clients [8]<-chan error
		for i := range clients {
			clients[i] = testkit.Go(func() error {
				for !testkit.IsOpen(over) {
					name, err := ask(s.Addr)
					if err != nil {
						return err
					}
					answers[name].Add(1)
				}
				return nil
			})
		}
		awaitAnswers := func(name int) {
			want := answers[name].Load() + 100
			testkit.Eventually(t, func() bool { return answers[name].Load() >= want }, "more answers")
		}
		awaitAnswers(oldServer)

		file, err := netpoll.ListenerFile(s.Listener)
		require.NoError(t, err)
		heir := testkit.StartPartner(t, "heir", file)
		require.NoError(t, file.Close())
		awaitAnswers(oldServer)
		require.NoError(t, s.Shutdown(testkit.Context(t))) // before the heir accepts: the backlog bridges the gap
		heir.Order(t, "serve")
		awaitAnswers(newServer)

		stop()
		for _, client := range clients {
			require.NoError(t, testkit.Await(t, client))
		}
	})
}

func TestChildStopsByClosingItsInheritedListener(t *testing.T) {
	testkit.CheckLeaks(t)
	if testkit.Role() == "heir" {
		var s *testkit.Server
		testkit.Obey(func(line string) {
			if line == "serve" {
				ln, err := net.FileListener(os.NewFile(3, "listener"))
				require.NoError(t, err)
				s = testkit.ServeOn(t, ln, answerWith('c'))
				return
			}
			require.NoError(t, s.Listener.Close())
			require.NoError(t, testkit.Await(t, s.Served))
		})
		return
	}
	ln := testkit.ListenNet(t, "tcp")
	heir := testkit.StartPartner(t, "heir", makeBlocking(t, ln))
	expect := func(want byte) {
		for i := 0; i < 5; i++ {
			name, err := ask(ln.Addr())
			require.NoError(t, err)
			require.Equal(t, want, name)
		}
	}
	heir.Order(t, "serve")
	expect('c')
	testkit.ServeOn(t, ln, answerWith('p'))
	heir.Order(t, "stop")
	expect('p')
}
