package interop

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	ourModule      = "github.com/netpoll/netpoll"
	upstreamModule = "github.com/cloudwego/netpoll"

	// large exceeds the socket buffers and the limit at which reading pauses.
	large = 8 << 20
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// A link is a listener and a way to reach it, of which at least one is ours.
type link struct {
	net.Listener
	dialer dialFunc
}

// dial connects to the listener whatever address the client has in mind.
func (l link) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return l.dialer(ctx, l.Addr().Network(), l.Addr().String())
}

// connect opens a connection until the test ends. Its deadline ends a hang.
func (l link) connect(t *testing.T) net.Conn {
	t.Helper()
	conn, err := l.dial(t.Context(), "", "")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Hang)))
	return conn
}

// eachLink runs test with our connections at the server, at the client and at
// both ends, over TCP and unix sockets, and checks each run for leaks.
func eachLink(t *testing.T, test func(t *testing.T, l link)) {
	t.Helper()
	for _, ends := range []struct {
		name   string
		listen func(t testing.TB, network string) net.Listener
		dial   dialFunc
	}{
		{"our server", testkit.Listen, new(net.Dialer).DialContext},
		{"our client", testkit.ListenNet, netpoll.DialContext},
		{"both ours", testkit.Listen, netpoll.DialContext},
	} {
		t.Run(ends.name, func(t *testing.T) {
			testkit.EachNetwork(t, func(t *testing.T, network string) {
				test(t, link{ends.listen(t, network), ends.dial})
			})
		})
	}
}

// tlsConfigs borrows httptest's certificate.
func tlsConfigs() (server, client *tls.Config) {
	s := httptest.NewTLSServer(nil)
	defer s.Close()
	roots := s.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	return &tls.Config{Certificates: s.TLS.Certificates}, &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}
}

// A shell runs commands in dir, with env added to the environment.
type shell struct {
	dir string
	env []string
}

func (s shell) command(t *testing.T, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(), s.env...)
	return cmd
}

// run returns the trimmed output of a command that must succeed.
func (s shell) run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := s.command(t, name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return strings.TrimSpace(string(out))
}

func readFile(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}
