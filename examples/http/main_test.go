package main

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/examples/internal/program"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { program.Main(m, main) }

type answer struct {
	proto  string
	status int
	body   []byte
}

func post(t *testing.T, client *http.Client, url string, body []byte) answer {
	t.Cleanup(client.CloseIdleConnections)
	response, err := client.Post(url, "", bytes.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	require.NoError(t, err)
	return answer{response.Proto, response.StatusCode, body}
}

func TestServesAndCounts(t *testing.T) {
	url, client := "http://"+program.Start(t).Addr.String(), &http.Client{Timeout: testkit.Hang}
	require.Equal(t, answer{"HTTP/1.1", http.StatusOK, []byte("hello\n")}, post(t, client, url, nil))
	body := testkit.Pattern(maxBody)
	testkit.SameBytes(t, body, post(t, client, url+"/echo", body).body)

	var vars struct{ Netpoll netpoll.Stats }
	require.NoError(t, json.Unmarshal(post(t, client, url+"/debug/vars", nil).body, &vars))
	require.Positive(t, vars.Netpoll.Open)
	require.Greater(t, vars.Netpoll.BytesIn, int64(maxBody))

	require.Equal(t, http.StatusBadRequest, post(t, client, url+"/echo", append(body, 0)).status)
}

func TestServesTLS(t *testing.T) {
	donor := httptest.NewUnstartedServer(nil) // of a certificate, and of a client that trusts it
	donor.EnableHTTP2 = true
	donor.StartTLS()
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	save := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}

	server := program.Start(t, "-tls-cert", save("CERTIFICATE", donor.Certificate().Raw), "-tls-key", save("PRIVATE KEY", key))
	got := post(t, donor.Client(), "https://"+server.Addr.String()+"/echo", []byte("secret"))
	require.Equal(t, answer{"HTTP/2.0", http.StatusOK, []byte("secret")}, got)
}

func TestMissingCertificateFails(t *testing.T) {
	output, err := program.Command(t, "-addr", "127.0.0.1:0", "-tls-cert", "missing.pem").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "missing.pem")
}
