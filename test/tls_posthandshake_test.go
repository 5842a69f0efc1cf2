package test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestTLSRenegotiationIsRefusedByName(t *testing.T) {
	openssl, err := exec.LookPath("openssl")
	if err != nil {
		t.Skip("openssl is not installed")
	}
	server, client := testkit.TLSConfigs(t)
	key, err := x509.MarshalPKCS8PrivateKey(server.Certificates[0].PrivateKey)
	require.NoError(t, err)
	identity := filepath.Join(t.TempDir(), "identity.pem")
	require.NoError(t, os.WriteFile(identity, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificates[0].Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))

	cmd := exec.CommandContext(testkit.Context(t), openssl, "s_server", "-tls1_2", "-accept", "127.0.0.1:0", "-cert", identity)
	commands, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	var addr *net.TCPAddr
	for lines := bufio.NewScanner(output); addr == nil && lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "ACCEPT "); ok {
			addr, _ = net.ResolveTCPAddr("tcp", address)
		}
	}
	if addr == nil {
		t.Skip("this openssl does not tell its port")
	}

	client.Renegotiation = tls.RenegotiateOnceAsClient
	c := testkit.Dial(t, addr, netpoll.WithTLS(client))
	testkit.Send(t, commands, "data\n")
	testkit.Expect(t, c, "data\n")
	testkit.Send(t, commands, "r\n")
	assert.ErrorContains(t, testkit.Await(t, testkit.GoRead(c)), "renegotiation")
}

// A gatedCache is a session cache whose Put reports, and then waits.
type gatedCache struct {
	tls.ClientSessionCache
	putting chan struct{}
	gate    <-chan struct{}
}

func (c gatedCache) Put(key string, session *tls.ClientSessionState) {
	c.putting <- struct{}{}
	<-c.gate
	c.ClientSessionCache.Put(key, session)
}

func TestSlowSessionCacheHoldsUpOnlyItsOwnInput(t *testing.T) {
	testkit.OnPollers(t, 1, 2, func() {
		server, client := testkit.TLSConfigs(t)
		server.ClientAuth = tls.RequireAnyClientCert // so that the ticket follows the handshake
		s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server))
		bystander := testkit.Dial(t, s.Addr, netpoll.WithTLS(client))

		gate, open := testkit.Gate(t)
		defer open()
		cache := gatedCache{tls.NewLRUClientSessionCache(1), make(chan struct{}, 8), gate}
		var clockReads atomic.Int32
		client = client.Clone()
		client.ClientSessionCache = cache
		client.Time = func() time.Time { clockReads.Add(1); return time.Now() }
		c := testkit.Dial(t, s.Addr, netpoll.WithTLS(client))
		readsInDial := clockReads.Load()

		testkit.Await(t, cache.putting)
		data := testkit.Pattern(100 * kiB)
		testkit.Send(t, c, data)
		testkit.RoundTrip(t, bystander, "x")
		assert.Zero(t, c.Reader().Len(), "input that follows the ticket")
		open()
		testkit.Expect(t, c, data)
		assert.Equal(t, readsInDial, clockReads.Load(), "calls of the config's Time")

		state, _ := netpoll.ConnectionState(testkit.Dial(t, s.Addr, netpoll.WithTLS(client)))
		assert.True(t, state.DidResume)
	})
}
