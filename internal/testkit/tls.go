package testkit

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
)

// TLSConfigs returns configurations that trust each other through one fresh certificate.
func TLSConfigs(t *testing.T) (server, client *tls.Config) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		NotAfter:     time.Now().Add(time.Hour),
		DNSNames:     []string{"netpoll.test"},
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	trusted := x509.NewCertPool()
	trusted.AddCert(leaf)
	identity := []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
	return &tls.Config{Certificates: identity, ClientCAs: trusted},
		&tls.Config{Certificates: identity, RootCAs: trusted, ServerName: "netpoll.test"}
}

// EachTLSVersion runs test with configurations that agree on TLS 1.2, then on TLS 1.3.
func EachTLSVersion(t *testing.T, test func(t *testing.T, server, client *tls.Config)) {
	t.Helper()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			CheckLeaks(t)
			CaptureLogs(t)
			server, client := TLSConfigs(t)
			server.MinVersion, server.MaxVersion = version, version
			test(t, server, client)
		})
	}
}

// TLSPair returns a served TLS connection and crypto/tls's client, which writes through wire.
func TLSPair(t *testing.T, server, client *tls.Config, opts ...netpoll.Option) (netpoll.Connection, *tls.Conn, *ShapedWire) {
	t.Helper()
	prepared := make(chan netpoll.Connection, 1)
	s := Serve(t, nil, append(opts, netpoll.WithTLS(server), netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		prepared <- c
		return nil
	}))...)
	wire := &ShapedWire{Conn: DialNet(t, s.Addr)}
	peer := tls.Client(wire, client)
	require.NoError(t, peer.Handshake())
	c := Await(t, prepared)
	t.Cleanup(func() { _ = c.Close() })
	return c, peer, wire
}

// A ShapedWire decides how TLS records fall into packets.
type ShapedWire struct {
	net.Conn
	ByteByByte bool
	Holding    bool // keeps records back until the next Read or Release
	held       []byte
}

func (w *ShapedWire) Write(p []byte) (int, error) {
	switch {
	case w.Holding:
		w.held = append(w.held, p...)
	case w.ByteByByte:
		for i := range p {
			if _, err := w.Conn.Write(p[i : i+1]); err != nil {
				return i, err
			}
			runtime.Gosched()
		}
	default:
		return w.Conn.Write(p)
	}
	return len(p), nil
}

func (w *ShapedWire) Read(p []byte) (int, error) {
	if err := w.Release(); err != nil {
		return 0, err
	}
	return w.Conn.Read(p)
}

// Release sends the records that are held.
func (w *ShapedWire) Release() (err error) {
	if len(w.held) > 0 {
		_, err = w.Conn.Write(w.held)
		w.held = nil
	}
	return err
}

// Record returns the TLS record for text without sending it.
func (w *ShapedWire) Record(t *testing.T, peer *tls.Conn, text string) (record []byte) {
	t.Helper()
	w.Holding = true
	Send(t, peer, text)
	record, w.held, w.Holding = w.held, nil, false
	return record
}
