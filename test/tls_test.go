package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestTLSEchoes(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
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
				testkit.RoundTrip(t, c, testkit.Overflow()[:size])
			}
		}
	})
}

func TestTLSOnOtherListeners(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	t.Run("unix", func(t *testing.T) {
		testkit.CheckLeaks(t)
		s := testkit.ServeOn(t, testkit.Listen(t, "unix"), testkit.Echo, netpoll.WithTLS(server))
		testkit.RoundTrip(t, testkit.Dial(t, s.Addr, netpoll.WithTLS(client)), testkit.Overflow()[:100_000])
	})
	t.Run("in memory", func(t *testing.T) {
		testkit.CheckLeaks(t)
		ln, dial := testkit.MemoryListener(t)
		testkit.ServeOn(t, ln, testkit.Echo, netpoll.WithTLS(server))
		testkit.RoundTrip(t, tls.Client(dial(), client), testkit.Overflow()[:100_000])
	})
}

func TestTLSRecordsInAnyPackets(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		for _, wire := range []*testkit.ShapedWire{{ByteByByte: true}, {Holding: true}} {
			d := newDiary()
			s := testkit.Serve(t, d.onFrame, d.closes(), netpoll.WithTLS(server), netpoll.WithFramer(crlf))
			wire.Conn = testkit.DialNet(t, s.Addr)
			peer := tls.Client(wire, client)
			// When held, the end of a TLS 1.3 handshake shares a packet with these records.
			for _, record := range []string{"one\r\ntw", "o\r", "\n", "three\r\n"} {
				testkit.Send(t, peer, record)
			}
			require.NoError(t, wire.Release())
			d.expect(t, "one\r\n", "two\r\n", "three\r\n")

			testkit.Send(t, peer, "last\r\n")
			require.NoError(t, errors.Join(peer.CloseWrite(), wire.SetDeadline(time.Time{}), wire.Release()))
			d.expect(t, "last\r\n", "closed")
		}
	})
}

func TestTLSHalfARecordWaitsForTheRest(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, wire := testkit.TLSPair(t, server, client, netpoll.WithReadTimeout(testkit.Briefly))
		record := wire.Record(t, peer, "text")
		for _, part := range [][]byte{record[:3], record[3 : len(record)-1]} {
			testkit.Send(t, wire, part)
			requireNetTimeout(t, c.Reader().Skip(1), netpoll.ErrReadTimeout)
		}
		testkit.Send(t, wire, record[len(record)-1:])
		testkit.AwaitLen(t, c, 4)
		testkit.ExpectNext(t, c.Reader(), "text")
	})
}

func TestTLSNegotiation(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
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
	c, _ := testkit.CheckedPair(t)
	for _, c := range []netpoll.Connection{c, struct{ netpoll.Connection }{c}} {
		_, ok := netpoll.ConnectionState(c)
		assert.False(t, ok)
	}
}

func TestConnectionStateSeesThroughEmbedding(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	c, _, _ := testkit.TLSPair(t, server, client)
	state, ok := netpoll.ConnectionState(struct{ netpoll.Connection }{c})
	assert.True(t, ok && state.HandshakeComplete)
}

func TestTLSDialVerifiesTheServer(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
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
	_, client := testkit.TLSConfigs(t)
	ln := testkit.ListenNet(t, "tcp")
	_, err := netpoll.Dial(testkit.Context(t), "tcp", ln.Addr().String(), netpoll.WithTLS(client), netpoll.WithHandshakeTimeout(testkit.Briefly))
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
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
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
	server, _ := testkit.TLSConfigs(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(testkit.Briefly))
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
	server, client := testkit.TLSConfigs(t)
	s := testkit.Serve(t, testkit.Echo, netpoll.WithTLS(server), netpoll.WithHandshakeTimeout(timeout))
	testkit.TimedTrial(t, timeout/2, func() error {
		c, err := netpoll.Dial(testkit.Context(t), "tcp", s.Addr.String(), netpoll.WithTLS(client), netpoll.WithHandshakeTimeout(timeout))
		if err != nil {
			return err
		}
		defer c.Close()
		_, _ = c.Write([]byte("x"))               // fails only if the read does
		if err = c.Reader().Skip(1); err != nil { // the server's half of the handshake may have been late
			return err
		}
		time.Sleep(timeout)
		testkit.RoundTrip(t, c, "x")
		return nil
	})
}

func TestTLSEndings(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		t.Run("the peer half-closes", func(t *testing.T) {
			c, peer, _ := testkit.TLSPair(t, server, client)
			testkit.Send(t, peer, "request")
			testkit.CloseWrite(t, peer)
			testkit.AwaitInactive(t, c)
			testkit.Expect(t, c, "request")
			assert.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(c)))
			testkit.Send(t, c, "reply")
			testkit.Expect(t, peer, "reply")
		})
		t.Run("we half-close", func(t *testing.T) {
			c, peer, _ := testkit.TLSPair(t, server, client)
			testkit.CloseWrite(t, c)
			assert.Same(t, io.EOF, testkit.Await(t, testkit.GoRead(peer)))
			testkit.Send(t, peer, "reply")
			testkit.Expect(t, c, "reply")
		})
		t.Run("Close sends an alert", func(t *testing.T) {
			c, peer, wire := testkit.TLSPair(t, server, client)
			testkit.Send(t, c, "x")
			testkit.Expect(t, peer, "x")
			require.NoError(t, c.Close())
			alert, err := io.ReadAll(wire)
			require.NoError(t, err)
			assert.NotEmpty(t, alert)
		})
		t.Run("Close wakes blocked calls", func(t *testing.T) {
			c, _, _ := testkit.TLSPair(t, server, client)
			read, flushed := testkit.GoRead(c), testkit.GoOverflow(c)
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
				c, peer, wire := testkit.TLSPair(t, server, client)
				testkit.Send(t, wire, append(wire.Record(t, peer, "good"), spoil(wire.Record(t, peer, "bad"))...))
				testkit.CloseWrite(t, wire.Conn)
				testkit.Expect(t, c, "good")
				err := testkit.Await(t, testkit.GoRead(c))
				require.Error(t, err)
				assert.NotErrorIs(t, err, io.EOF)
				assert.False(t, c.IsActive())
			})
		}
	})
}

func TestTLSDeliversWhatATimedOutWriteCounted(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, _ := testkit.TLSPair(t, server, client, netpoll.WithWriteTimeout(1))
		n, err := c.Write(testkit.Overflow())
		requireNetTimeout(t, err, netpoll.ErrWriteTimeout)
		testkit.Expect(t, peer, testkit.Overflow()[:n])
	})
}

func TestTLSPausesAndResumesOnPlainText(t *testing.T) {
	const limit = 64 << 10
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer, _ := testkit.TLSPair(t, server, client, netpoll.WithReadBufferLimit(limit))
		data := testkit.Overflow()[:4<<20]
		sent := testkit.Go(func() error { _, err := peer.Write(data); return err })
		testkit.Eventually(t, func() bool { return c.Reader().Len() >= limit }, "the buffer to fill")
		time.Sleep(testkit.Moment)
		assert.Less(t, c.Reader().Len(), 8*limit)

		testkit.ExpectNext(t, c.Reader(), data[:1<<20])
		testkit.Expect(t, c, data[1<<20:])
		require.NoError(t, testkit.Await(t, sent))
	})
}

func TestTLSShutdownAnswersTheRequestInFlight(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		d := newDiary()
		s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
			d <- "begun"
			<-netpoll.ShuttingDown(c)
			return testkit.Echo(ctx, c)
		}, netpoll.WithTLS(server))
		peer := tls.Client(testkit.DialNet(t, s.Addr), client)
		testkit.Send(t, peer, "request")
		d.expect(t, "begun")

		stopped := testkit.GoShutdown(t, s)
		reply, err := io.ReadAll(peer)
		require.NoError(t, err)
		assert.Equal(t, "request", string(reply))
		require.NoError(t, testkit.Await(t, stopped))
	})
}

func TestTLSServerNeedsACertificate(t *testing.T) {
	for _, config := range []*tls.Config{nil, {}} {
		_, err := netpoll.NewEventLoop(testkit.Echo, netpoll.WithTLS(config))
		assert.Error(t, err)
	}
}

func TestIdleTLSConnectionsHoldNoGoroutine(t *testing.T) {
	const clients = 10
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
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
	testkit.EachTLSVersion(t, func(t *testing.T, server, _ *tls.Config) {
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
