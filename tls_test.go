package netpoll_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// tlsConfigs returns configurations that trust each other through one fresh certificate.
func tlsConfigs(t *testing.T) (server, client *tls.Config) {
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

// eachTLSVersion runs test with configurations that agree on TLS 1.2, then on TLS 1.3.
func eachTLSVersion(t *testing.T, test func(t *testing.T, server, client *tls.Config)) {
	t.Helper()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			testkit.CheckLeaks(t)
			testkit.CaptureLogs(t)
			server, client := tlsConfigs(t)
			server.MinVersion, server.MaxVersion = version, version
			test(t, server, client)
		})
	}
}

// tlsPair returns a served TLS connection and crypto/tls's client, which writes through wire.
func tlsPair(t *testing.T, server, client *tls.Config, opts ...netpoll.Option) (netpoll.Connection, *tls.Conn, *shapedWire) {
	t.Helper()
	prepared := make(chan netpoll.Connection, 1)
	s := testkit.Serve(t, nil, append(opts, netpoll.WithTLS(server), netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		prepared <- c
		return nil
	}))...)
	wire := &shapedWire{Conn: testkit.DialNet(t, s.Addr)}
	peer := tls.Client(wire, client)
	require.NoError(t, peer.Handshake())
	c := testkit.Await(t, prepared)
	t.Cleanup(func() { _ = c.Close() })
	return c, peer, wire
}

// A shapedWire decides how TLS records fall into packets.
type shapedWire struct {
	net.Conn
	byteByByte bool
	holding    bool // keeps records back until the next Read or release
	held       []byte
}

func (w *shapedWire) Write(p []byte) (int, error) {
	switch {
	case w.holding:
		w.held = append(w.held, p...)
	case w.byteByByte:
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

func (w *shapedWire) Read(p []byte) (int, error) {
	if err := w.release(); err != nil {
		return 0, err
	}
	return w.Conn.Read(p)
}

func (w *shapedWire) release() (err error) {
	if len(w.held) > 0 {
		_, err = w.Conn.Write(w.held)
		w.held = nil
	}
	return err
}

// record returns the TLS record for text without sending it.
func (w *shapedWire) record(t *testing.T, peer *tls.Conn, text string) (record []byte) {
	t.Helper()
	w.holding = true
	testkit.Send(t, peer, text)
	record, w.held, w.holding = w.held, nil, false
	return record
}

func TestTLSEchoes(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		ours := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server)).Addr
		theirs := tls.NewListener(testkit.ListenNet(t, "tcp"), server)
		go func() {
			if c, err := theirs.Accept(); err == nil {
				_, _ = io.Copy(c, c)
				_ = c.Close()
			}
		}()
		for _, c := range []net.Conn{
			tls.Client(testkit.DialNet(t, ours), client),
			testkit.Dial(t, ours, netpoll.WithTLS(client)),
			testkit.Dial(t, theirs.Addr(), netpoll.WithTLS(client)),
		} {
			for _, size := range []int{1, 16 << 10, 16<<10 + 1, 2 << 20} {
				testkit.RoundTrip(t, c, overflow[:size])
			}
		}
	})
}

func TestTLSOnOtherListeners(t *testing.T) {
	server, client := tlsConfigs(t)
	t.Run("unix", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s := testkit.ServeOn(t, testkit.Listen(t, "unix"), testkit.Echo, netpoll.WithTLS(server))
		testkit.RoundTrip(t, testkit.Dial(t, s.Addr, netpoll.WithTLS(client)), overflow[:100_000])
	})
	t.Run("in memory", func(t *testing.T) {
		testkit.CheckLeaks(t)
		ln, dial := memoryListener(t)
		testkit.ServeOn(t, ln, testkit.Echo, netpoll.WithTLS(server))
		testkit.RoundTrip(t, tls.Client(dial(), client), overflow[:100_000])
	})
}

func TestTLSRecordsInAnyPackets(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		for _, wire := range []*shapedWire{{byteByByte: true}, {holding: true}} {
			d := newDiary()
			s := testkit.Serve(t, d.onFrame, d.closes(), netpoll.WithTLS(server), netpoll.WithFramer(crlf))
			wire.Conn = testkit.DialNet(t, s.Addr)
			peer := tls.Client(wire, client)
			// When held, the end of a TLS 1.3 handshake shares a packet with these records.
			for _, record := range []string{"one\r\ntw", "o\r", "\n", "three\r\n"} {
				testkit.Send(t, peer, record)
			}
			require.NoError(t, wire.release())
			d.expect(t, "one\r\n", "two\r\n", "three\r\n")

			testkit.Send(t, peer, "last\r\n")
			require.NoError(t, errors.Join(peer.CloseWrite(), wire.SetDeadline(time.Time{}), wire.release()))
			d.expect(t, "last\r\n", "closed")
		}
	})
}

func TestTLSHalfARecordWaitsForTheRest(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, wire := tlsPair(t, server, client, netpoll.WithReadTimeout(briefly))
		record := wire.record(t, peer, "text")
		for _, part := range [][]byte{record[:3], record[3 : len(record)-1]} {
			testkit.Send(t, wire, part)
			requireNetTimeout(t, c.Reader().Skip(1), netpoll.ErrReadTimeout)
		}
		testkit.Send(t, wire, record[len(record)-1:])
		awaitLen(t, c, 4)
		expectNext(t, c.Reader(), "text")
	})
}

func TestTLSNegotiation(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		identity := server.Certificates[0]
		server.Certificates = nil
		server.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			assert.Equal(t, "netpoll.test", hello.ServerName)
			return &identity, nil
		}
		server.NextProtos, client.NextProtos = []string{"a", "b"}, []string{"b", "c"}
		server.ClientAuth = tls.RequireAndVerifyClientCert
		client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		states := make(chan tls.ConnectionState, 1)
		s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			state, ok := netpoll.ConnectionState(c)
			assert.True(t, ok)
			states <- state
			return nil
		}))

		for _, resumed := range []bool{false, true} {
			c := testkit.Dial(t, s.Addr, netpoll.WithTLS(client))
			testkit.RoundTrip(t, c, "a TLS 1.3 ticket comes before this")
			dialled, ok := netpoll.ConnectionState(c)
			require.True(t, ok)
			for _, state := range []tls.ConnectionState{dialled, testkit.Await(t, states)} {
				assert.True(t, state.HandshakeComplete)
				assert.Equal(t, server.MaxVersion, state.Version)
				assert.Equal(t, "b", state.NegotiatedProtocol)
				assert.Equal(t, "netpoll.test", state.ServerName)
				assert.Equal(t, resumed, state.DidResume)
				assert.Len(t, state.PeerCertificates, 1)
			}
		}
	})
}

func TestConnectionStateWithoutTLS(t *testing.T) {
	c, _ := checkedPair(t)
	for _, c := range []netpoll.Connection{c, struct{ netpoll.Connection }{c}} {
		_, ok := netpoll.ConnectionState(c)
		assert.False(t, ok)
	}
}

func TestConnectionStateSeesThroughEmbedding(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := tlsConfigs(t)
	c, _, _ := tlsPair(t, server, client)
	state, ok := netpoll.ConnectionState(struct{ netpoll.Connection }{c})
	assert.True(t, ok && state.HandshakeComplete)
}

func TestTLSDialVerifiesTheServer(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		addr := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server)).Addr
		unnamed := &tls.Config{RootCAs: client.RootCAs}
		testkit.RoundTrip(t, testkit.Dial(t, addr, netpoll.WithTLS(unnamed)), "the name comes from the address")
		assert.Empty(t, unnamed.ServerName, "the caller's configuration was changed")

		for _, config := range []*tls.Config{{RootCAs: client.RootCAs, ServerName: "other.test"}, {RootCAs: x509.NewCertPool()}} {
			c, err := netpoll.Dial(testkit.Context(t), "tcp", addr.String(), netpoll.WithTLS(config))
			assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
			assert.True(t, c == nil)
		}
	})
}

func TestTLSDialGivesUpOnASilentServer(t *testing.T) {
	testkit.CheckLeaks(t)
	_, client := tlsConfigs(t)
	ln := testkit.ListenNet(t, "tcp")
	_, err := netpoll.Dial(testkit.Context(t), "tcp", ln.Addr().String(), netpoll.WithTLS(client), netpoll.WithHandshakeTimeout(briefly))
	assert.True(t, os.IsTimeout(err), "got %v", err)
	testkit.Accept(t, ln)

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dialled := testkit.Go(func() error {
		_, err := netpoll.Dial(ctx, "tcp", ln.Addr().String(), netpoll.WithTLS(client))
		return err
	})
	testkit.Expect(t, testkit.Accept(t, ln), "\x16") // the handshake has begun
	cancel()
	assert.ErrorIs(t, testkit.Await(t, dialled), context.Canceled)
}

func TestFailedHandshakeClosesThatConnectionAlone(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		server.ClientAuth = tls.RequireAndVerifyClientCert
		server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName == "panic.test" {
				panic("a TLS callback's bug")
			}
			return nil, nil
		}
		d := newDiary()
		s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(time.Hour),
			netpoll.WithOnPrepare(func(netpoll.Connection) context.Context { d <- "prepare"; return nil }))
		testkit.Send(t, testkit.DialNet(t, s.Addr), "\x16\x03\x01") // a stalled handshake holds up nobody
		bystander := tls.Client(testkit.DialNet(t, s.Addr), client)
		testkit.RoundTrip(t, bystander, "before")
		d.expect(t, "prepare")

		for _, garbage := range []string{"GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\xff\xff", "\x16\x03\x01\x00\x04\x63\x00\x00\x00"} {
			c := testkit.DialNet(t, s.Addr)
			testkit.Send(t, c, garbage)
			_, err := io.ReadAll(c)
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		}
		for _, name := range []string{"netpoll.test", "panic.test"} {
			testkit.ExpectClosed(t, tls.Client(testkit.DialNet(t, s.Addr), &tls.Config{RootCAs: client.RootCAs, ServerName: name}))
		}
		testkit.RoundTrip(t, bystander, "after")
		assert.Empty(t, d, "callbacks ran without a handshake")
	})
}

func TestHandshakeTimeout(t *testing.T) {
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	server, _ := tlsConfigs(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(briefly))
	for _, sent := range []string{"", "\x16\x03\x01\x02\x00"} {
		c := testkit.DialNet(t, s.Addr)
		_, _ = c.Write([]byte(sent))
		testkit.ExpectClosed(t, c)
	}
}

func TestHandshakeTimeoutEndsWithTheHandshake(t *testing.T) {
	const timeout = 250 * time.Millisecond
	testkit.CheckLeaks(t)
	testkit.CaptureLogs(t)
	server, client := tlsConfigs(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(timeout))
	var c netpoll.Connection
	testkit.Eventually(t, func() bool { // a loaded machine may need several tries
		var err error
		if c, err = netpoll.Dial(testkit.Context(t), "tcp", s.Addr.String(), netpoll.WithTLS(client), netpoll.WithHandshakeTimeout(timeout)); err != nil {
			return false
		}
		_, _ = c.Write([]byte("x"))
		return c.Reader().Skip(1) == nil || c.Close() != nil
	}, "a handshake in time")
	defer c.Close()
	time.Sleep(timeout)
	testkit.RoundTrip(t, c, "x")
}

func TestTLSEndings(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		t.Run("the peer half-closes", func(t *testing.T) {
			c, peer, _ := tlsPair(t, server, client)
			testkit.Send(t, peer, "request")
			testkit.CloseWrite(t, peer)
			awaitInactive(t, c)
			testkit.Expect(t, c, "request")
			assert.Same(t, io.EOF, testkit.Await(t, goRead(c)))
			testkit.Send(t, c, "reply")
			testkit.Expect(t, peer, "reply")
		})
		t.Run("we half-close", func(t *testing.T) {
			c, peer, _ := tlsPair(t, server, client)
			testkit.CloseWrite(t, c)
			assert.Same(t, io.EOF, testkit.Await(t, goRead(peer)))
			testkit.Send(t, peer, "reply")
			testkit.Expect(t, c, "reply")
		})
		t.Run("Close sends an alert", func(t *testing.T) {
			c, peer, wire := tlsPair(t, server, client)
			testkit.Send(t, c, "x")
			testkit.Expect(t, peer, "x")
			require.NoError(t, c.Close())
			alert, err := io.ReadAll(wire)
			require.NoError(t, err)
			assert.NotEmpty(t, alert)
		})
		t.Run("Close wakes blocked calls", func(t *testing.T) {
			c, _, _ := tlsPair(t, server, client)
			read, flushed := goRead(c), goOverflow(c)
			testkit.Quiet(t, flushed, "return of Flush")
			require.NoError(t, testkit.Await(t, testkit.Go(c.Close)))
			assert.ErrorIs(t, testkit.Await(t, read), netpoll.ErrConnClosed)
			assert.ErrorIs(t, testkit.Await(t, flushed), netpoll.ErrConnClosed)
		})
		for name, spoil := range map[string]func([]byte) []byte{
			"a cut record":     func(record []byte) []byte { return record[:len(record)-1] },
			"a corrupt record": func(record []byte) []byte { record[len(record)-1]++; return record },
		} {
			t.Run(name+" is no clean end", func(t *testing.T) {
				c, peer, wire := tlsPair(t, server, client)
				testkit.Send(t, wire, append(wire.record(t, peer, "good"), spoil(wire.record(t, peer, "bad"))...))
				testkit.CloseWrite(t, wire.Conn)
				testkit.Expect(t, c, "good")
				err := testkit.Await(t, goRead(c))
				require.Error(t, err)
				assert.NotErrorIs(t, err, io.EOF)
				assert.False(t, c.IsActive())
			})
		}
	})
}

func TestTLSTimedOutFlushCanBeRetried(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, _ := tlsPair(t, server, client, netpoll.WithWriteTimeout(briefly))
		rounds := 0
		var err error
		for ; rounds < 4 && err == nil; rounds++ {
			pend(t, c.Writer(), overflow)
			err = c.Writer().Flush()
		}
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)

		require.NoError(t, c.SetWriteTimeout(0))
		flushed := testkit.Go(c.Writer().Flush)
		testkit.Expect(t, peer, bytes.Repeat(overflow, rounds))
		require.NoError(t, testkit.Await(t, flushed))
	})
}

func TestTLSDeliversWhatATimedOutWriteCounted(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, _ := tlsPair(t, server, client, netpoll.WithWriteTimeout(1))
		n, err := c.Write(overflow)
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)
		testkit.Expect(t, peer, overflow[:n])
	})
}

func TestTLSPausesAndResumesOnPlainText(t *testing.T) {
	const limit = 64 << 10
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, _ := tlsPair(t, server, client, netpoll.WithReadBufferLimit(limit))
		data := overflow[:4<<20]
		sent := testkit.Go(func() error { _, err := peer.Write(data); return err })
		testkit.Eventually(t, func() bool { return c.Reader().Len() >= limit }, "the buffer to fill")
		time.Sleep(testkit.Moment)
		assert.Less(t, c.Reader().Len(), 8*limit)

		expectNext(t, c.Reader(), data[:1<<20])
		testkit.Expect(t, c, data[1<<20:])
		require.NoError(t, testkit.Await(t, sent))
	})
}

func TestTLSShutdownAnswersTheRequestInFlight(t *testing.T) {
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		d := newDiary()
		s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
			d <- "begun"
			<-netpoll.ShuttingDown(c)
			return testkit.Echo(ctx, c)
		}, netpoll.WithTLS(server))
		peer := tls.Client(testkit.DialNet(t, s.Addr), client)
		testkit.Send(t, peer, "request")
		d.expect(t, "begun")

		stopped := goShutdown(t, s)
		reply, err := io.ReadAll(peer)
		require.NoError(t, err)
		assert.Equal(t, "request", string(reply))
		require.NoError(t, testkit.Await(t, stopped))
	})
}

func TestShutdownEndsAStalledHandshake(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := tlsConfigs(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(time.Hour))
	stalled := testkit.DialNet(t, s.Addr)
	testkit.Send(t, stalled, "\x16\x03\x01")
	testkit.RoundTrip(t, testkit.Dial(t, s.Addr, netpoll.WithTLS(client)), "so the first was accepted too")
	require.NoError(t, testkit.Await(t, goShutdown(t, s)))
	testkit.ExpectClosed(t, stalled)
}

func TestTLSServerNeedsACertificate(t *testing.T) {
	for _, config := range []*tls.Config{nil, {}} {
		_, err := netpoll.NewEventLoop(testkit.Echo, netpoll.WithTLS(config))
		assert.Error(t, err)
	}
}

func TestIdleTLSConnectionsHoldNoGoroutine(t *testing.T) {
	const clients = 10
	eachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server))
		before := testkit.Goroutines()
		for i := 0; i < clients; i++ {
			testkit.RoundTrip(t, testkit.Dial(t, s.Addr, netpoll.WithTLS(client)), "x")
		}
		awaitIdleGoroutines(t, before, 2*clients)
	})
}

func TestTLSWithOpenSSL(t *testing.T) {
	openssl, err := exec.LookPath("openssl")
	if err != nil {
		t.Skip("openssl is not installed")
	}
	eachTLSVersion(t, func(t *testing.T, server, _ *tls.Config) {
		server.NextProtos = []string{"lines"}
		s := testkit.Serve(t, func(_ context.Context, c netpoll.Connection) error {
			state, _ := netpoll.ConnectionState(c)
			_, err := fmt.Fprintf(c, "%d bytes for %s by %s", netpoll.FrameSize(c), state.ServerName, state.NegotiatedProtocol)
			return errors.Join(err, c.Reader().Skip(netpoll.FrameSize(c)), c.Close())
		}, netpoll.WithTLS(server), netpoll.WithFramer(crlf))

		cmd := exec.CommandContext(testkit.Context(t), openssl, "s_client", "-quiet",
			"-connect", s.Addr.String(), "-servername", "netpoll.test", "-alpn", "lines")
		var diagnostics strings.Builder
		cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Repeat("x", 49_998)+"\r\n"), &diagnostics
		reply, err := cmd.Output()
		require.NoError(t, err, diagnostics.String())
		assert.Equal(t, "50000 bytes for netpoll.test by lines", string(reply))
	})
}
