package test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// patient keeps a slow machine from running into the handshake timeout.
var patient = netpoll.WithHandshakeTimeout(time.Hour)

// serveMail runs a small SMTP server, which answers an unknown line with whether it came secured.
func serveMail(t *testing.T, config *tls.Config) *testkit.WatchedServer {
	greet := netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
		_, _ = io.WriteString(c, "220 hello\r\n")
		return ctx
	})
	return testkit.ServeWatched(t, func(ctx context.Context, c netpoll.Connection) error {
		line, _ := c.Reader().Next(netpoll.FrameSize(c))
		defer c.Reader().Release() //nolint:errcheck // it cannot fail
		_, secured := netpoll.ConnectionState(c)
		switch command := string(line); {
		case strings.HasPrefix(command, "EHLO"):
			return testkit.FlushBytes(c, []byte("250-hello\r\n250 STARTTLS\r\n"))
		case command == "QUIT\r\n":
			return c.Close()
		case command == "STARTTLS\r\n":
			_, _ = c.Writer().WriteString("220 go ahead\r\n")
			if err := netpoll.StartTLS(ctx, c, config); err != nil {
				assert.Equal(t, err, netpoll.CloseCause(c))
			}
			soilPool()
			assert.Equal(t, command, string(line), "the slice on loan")
			assert.Zero(t, netpoll.FrameSize(c))
			return nil
		}
		_, err := fmt.Fprintf(c, "%v %s", secured, line)
		return err
	}, netpoll.WithFramer(crlf), greet, patient)
}

// askForTLS takes a mail client to where its handshake is due. behind follows the command in the same packet.
func askForTLS(t *testing.T, c net.Conn, behind string) {
	t.Helper()
	testkit.Expect(t, c, "220 hello\r\n")
	testkit.Send(t, c, "before\r\nSTARTTLS\r\n"+behind)
	testkit.Expect(t, c, "false before\r\n220 go ahead\r\n")
}

func goStartTLS(t *testing.T, c netpoll.Connection, config *tls.Config) <-chan error {
	ctx := testkit.Context(t)
	return testkit.Go(func() error { return netpoll.StartTLS(ctx, c, config) })
}

// stalledHandshake returns once c, as a client, has sent its hello. Nothing answers until the result is used.
func stalledHandshake(t *testing.T, c netpoll.Connection, peer net.Conn, server, client *tls.Config) (*tls.Conn, <-chan error) {
	t.Helper()
	started := goStartTLS(t, c, client)
	testkit.Expect(t, peer, "\x16")
	return tls.Server(rewound{peer, io.MultiReader(strings.NewReader("\x16"), peer)}, server), started
}

// A rewound reads from another source.
type rewound struct {
	net.Conn
	source io.Reader
}

func (r rewound) Read(p []byte) (int, error) { return r.source.Read(p) }

func TestStartTLSFromAHandler(t *testing.T) {
	const clients = 10
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		s := serveMail(t, server)
		before := testkit.Goroutines()
		for i := 0; i < clients; i++ {
			var secure net.Conn
			if i%2 == 0 {
				c := testkit.Dial(t, s.Addr, patient)
				askForTLS(t, c, "")
				require.NoError(t, netpoll.StartTLS(testkit.Context(t), c, client))
				secure = c
			} else {
				plain := testkit.DialNet(t, s.Addr)
				askForTLS(t, plain, "")
				secure = tls.Client(&testkit.ShapedWire{Conn: plain, ByteByByte: i == 3}, client)
			}
			testkit.Send(t, secure, "one\r\ntwo\r\n")
			testkit.Expect(t, secure, "true one\r\ntrue two\r\n")
		}
		awaitIdleGoroutines(t, before, clients+clients/2)
	})
}

func TestStartTLSServesWhatCameWithTheHandshakesEnd(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	plain := testkit.DialNet(t, serveMail(t, server).Addr)
	askForTLS(t, plain, "")
	secure := tls.Client(&testkit.ShapedWire{Conn: plain, Holding: true}, client)
	testkit.Send(t, secure, "at once\r\n")
	testkit.Expect(t, secure, "true at once\r\n")
}

func TestStartTLSFailsOnPlainTextBehindTheCommand(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		s := serveMail(t, server)
		for _, injected := range []string{"injected\r\n", "x"} {
			plain := testkit.DialNet(t, s.Addr)
			askForTLS(t, plain, injected)
			assert.Error(t, tls.Client(plain, client).Handshake())
			assert.ErrorAs(t, testkit.Await(t, s.Causes), new(tls.RecordHeaderError))
		}
	})
}

func TestStartTLSFailsOnPlainTextBehindTheAnswer(t *testing.T) {
	testkit.CheckLeaks(t)
	_, client := testkit.TLSConfigs(t)
	t.Run("read by a goroutine", func(t *testing.T) {
		c, peer := testkit.Pair(t, "tcp")
		testkit.Send(t, peer, "220\ninjected\n")
		testkit.AwaitLen(t, c, 13)
		testkit.Expect(t, c, "220\n")
		assert.ErrorAs(t, netpoll.StartTLS(testkit.Context(t), c, client), new(tls.RecordHeaderError))
		assert.Zero(t, c.Reader().Len())
	})
	t.Run("read by a handler", func(t *testing.T) {
		results := make(chan error, 2)
		conn, _ := pipePair(t)
		c := mustAdopt(t, conn, testkit.ByLine, netpoll.WithInput([]byte("220\ninjected\n")),
			netpoll.WithOnRequest(func(ctx context.Context, c netpoll.Connection) error {
				_ = c.Reader().Skip(netpoll.FrameSize(c))
				results <- netpoll.StartTLS(ctx, c, client)
				return nil
			}))
		assert.ErrorContains(t, testkit.Await(t, results), "before the client's hello")
		assert.False(t, c.IsActive())
		testkit.Quiet(t, results, "call of the handler")
	})
}

func TestStartTLSWithOpenSSL(t *testing.T) {
	openssl, err := exec.LookPath("openssl")
	if err != nil {
		t.Skip("openssl is not installed")
	}
	testkit.EachTLSVersion(t, func(t *testing.T, server, _ *tls.Config) {
		cmd := exec.CommandContext(testkit.Context(t), openssl, "s_client", "-quiet", "-starttls", "smtp", "-connect", serveMail(t, server).Addr.String())
		var diagnostics strings.Builder
		cmd.Stdin, cmd.Stderr = strings.NewReader("NOOP\r\nQUIT\r\n"), &diagnostics
		reply, err := cmd.Output()
		require.NoError(t, err, diagnostics.String())
		assert.Equal(t, "true NOOP\r\n", string(reply))
	})
}

func TestStartTLSAfterAProxyLine(t *testing.T) {
	type source struct{}
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
			_, _ = c.Writer().WriteString(ctx.Value(source{}).(string) + " ")
			return testkit.EchoOneFrame(ctx, c)
		}, testkit.ByLine, patient, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			line, err := c.Reader().Until('\n')
			assert.NoError(t, errors.Join(err, netpoll.StartTLS(ctx, c, server)))
			return context.WithValue(ctx, source{}, strings.Fields(string(line))[2])
		}))
		for _, withTheHello := range []bool{false, true} {
			wire := &testkit.ShapedWire{Conn: testkit.DialNet(t, s.Addr), Holding: withTheHello}
			testkit.Send(t, wire, "PROXY TCP4 192.0.2.1 192.0.2.2 50000 443\r\n")
			secure := tls.Client(wire, client)
			testkit.Send(t, secure, "asks\n")
			testkit.Expect(t, secure, "192.0.2.1 asks\n")
		}
	})
}

func TestTLSAndPlainTextOnOnePort(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		sniff := func(ctx context.Context, c netpoll.Connection) context.Context {
			if first, err := c.Reader().Peek(1); err == nil && first[0] == 0x16 {
				assert.NoError(t, netpoll.StartTLS(ctx, c, server))
			}
			return ctx
		}
		inHandler := func(ctx context.Context, c netpoll.Connection) error {
			sniff(ctx, c)
			return errors.Join(netpoll.SetFramer(c, lineFrames), c.SetOnRequest(testkit.EchoOneFrame))
		}
		for _, s := range []*testkit.Server{
			testkit.Serve(t, testkit.EchoOneFrame, testkit.ByLine, patient, netpoll.WithOnConnect(sniff)),
			testkit.Serve(t, inHandler, patient),
		} {
			testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "plain\n")
			testkit.RoundTrip(t, tls.Client(testkit.DialNet(t, s.Addr), client), "secret\n")
		}
	})
}

func TestStartTLSInEitherRoleOnEitherSide(t *testing.T) {
	server, both := testkit.TLSConfigs(t)
	server.ClientAuth = tls.RequireAnyClientCert
	client := &tls.Config{RootCAs: both.RootCAs, ServerName: both.ServerName}
	client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &both.Certificates[0], nil }

	check := func(t *testing.T, c netpoll.Connection, config *tls.Config, peer *tls.Conn) {
		started := goStartTLS(t, c, config)
		sent := testkit.WriteInBackground(peer, []byte("in"))
		require.NoError(t, errors.Join(testkit.Await(t, started), testkit.Await(t, sent)))
		testkit.Expect(t, c, "in")
		closed := testkit.Go(func() error { return errors.Join(testkit.FlushBytes(c, []byte("out")), c.Close()) })
		testkit.ExpectRest(t, peer, []byte("out"))
		require.NoError(t, testkit.Await(t, closed))
	}
	for name, tc := range map[string]struct {
		pair     func(t *testing.T) (netpoll.Connection, net.Conn)
		accepted bool
	}{
		"dialled":  {testkit.PairOn("tcp"), false},
		"accepted": {func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "unix") }, true},
		"adopted pipe": {func(t *testing.T) (netpoll.Connection, net.Conn) {
			conn, peer := pipePair(t)
			return mustAdopt(t, conn), peer
		}, false},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			c, peer := tc.pair(t)
			check(t, c, server, tls.Client(peer, client))
			c, peer = tc.pair(t)
			check(t, c, client, tls.Server(peer, server))
			if c, peer = tc.pair(t); tc.accepted {
				check(t, c, both, tls.Client(peer, client))
			} else {
				check(t, c, both, tls.Server(peer, server))
			}
		})
	}
}

func TestStartTLSOnAPacketSocket(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems limit messages to a few KiB, or have none")
	}
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	s := serveSniffing(t, "unixpacket", server)
	c := testkit.Dial(t, s.Addr, patient)
	require.NoError(t, netpoll.StartTLS(testkit.Context(t), c, client))
	testkit.RoundTrip(t, c, testkit.Pattern(50*kiB))
}

// serveSniffing runs an echo server that starts TLS once the hello is buffered.
func serveSniffing(t *testing.T, network string, config *tls.Config) *testkit.Server {
	return testkit.ServeOn(t, testkit.Listen(t, network), testkit.Echo, patient,
		netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
			_, err := c.Reader().Peek(1)
			assert.NoError(t, errors.Join(err, netpoll.StartTLS(ctx, c, config)))
			return ctx
		}))
}

func TestStartTLSClosesOnAConfigThatFitsNoRole(t *testing.T) {
	_, unnamed := testkit.TLSConfigs(t)
	unnamed.ServerName = ""
	for _, config := range []*tls.Config{nil, {}, unnamed} {
		c, peer := testkit.Pair(t, "tcp")
		testkit.Pend(t, c.Writer(), "go ahead")
		err := netpoll.StartTLS(testkit.Context(t), c, config)
		assert.ErrorContains(t, err, "ServerName")
		assert.Equal(t, err, netpoll.CloseCause(c))
		testkit.ExpectClosed(t, peer)
	}
	assert.ErrorIs(t, netpoll.StartTLS(testkit.Context(t), struct{ netpoll.Connection }{}, unnamed), netpoll.ErrUnsupported)
}

func TestStartTLSWithInputPaused(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	for i := 0; i < 100; i++ { // a hello of several reads
		client.NextProtos = append(client.NextProtos, strings.Repeat("p", 200))
	}
	paused := netpoll.ReadStats().Paused
	c, peer := testkit.ServedPair(t, testkit.Listen(t, "tcp"), nil, netpoll.WithReadBufferLimit(1), patient)
	secure := tls.Client(peer, client)
	data := testkit.Pattern(100 * kiB)
	sent := testkit.WriteInBackground(secure, data)
	testkit.Eventually(t, func() bool { return netpoll.ReadStats().Paused > paused && c.Reader().Len() > 0 }, "the pause")
	require.NoError(t, netpoll.StartTLS(testkit.Context(t), c, server))
	testkit.Expect(t, c, data)
	require.NoError(t, testkit.Await(t, sent))
}

func TestStartTLSBesideAnIdleHandler(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		c, peer := testkit.Pair(t, "tcp", netpoll.WithOnRequest(testkit.Echo), patient)
		secure, started := stalledHandshake(t, c, peer, server, client)
		testkit.RoundTrip(t, secure, "as a client")
		require.NoError(t, testkit.Await(t, started))

		c, peer = testkit.Pair(t, "tcp", netpoll.WithOnRequest(testkit.Echo), patient)
		testkit.Pend(t, c.Writer(), "go ahead")
		started = goStartTLS(t, c, server)
		testkit.Expect(t, peer, "go ahead")
		testkit.RoundTrip(t, tls.Client(peer, client), "as a server")
		require.NoError(t, testkit.Await(t, started))
	})
}

func TestStartTLSForgetsAFrameThatTheHelloBegan(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	results := make(chan error, 1)
	helloOrLine := testkit.FramerFunc(func(data []byte, scanned int) (int, error) {
		if data[0] == 0x16 {
			return 1, nil
		}
		return lineFrames.FrameSize(data, scanned)
	})
	s := testkit.Serve(t, func(ctx context.Context, c netpoll.Connection) error {
		if _, secured := netpoll.ConnectionState(c); !secured {
			results <- netpoll.StartTLS(ctx, c, server)
			return nil
		}
		return bracket(ctx, c)
	}, netpoll.WithFramer(helloOrLine), patient)
	secure := tls.Client(testkit.DialNet(t, s.Addr), client)
	testkit.Send(t, secure, "line\n")
	testkit.Expect(t, secure, "[line\n]")
	require.NoError(t, testkit.Await(t, results))

	// Here the hello looks like the start of a long frame, for which no handler is called.
	measured, markMeasured := testkit.Gate(t)
	c, peer := testkit.Pair(t, "tcp", patient, netpoll.WithOnRequest(bracket), netpoll.WithFramer(testkit.FramerFunc(func(data []byte, _ int) (int, error) {
		markMeasured()
		return netpoll.LengthField{Width: 3}.FrameSize(data, 0)
	})))
	secure = tls.Client(peer, client)
	sent := testkit.WriteInBackground(secure, []byte("\x00\x00\x01x"))
	testkit.Await(t, measured)
	testkit.Eventually(t, func() bool { return netpoll.ReadStats().BusyWorkers == 0 }, "the Framer to return")
	require.NoError(t, netpoll.StartTLS(testkit.Context(t), c, server))
	require.NoError(t, testkit.Await(t, sent))
	testkit.Expect(t, secure, "[\x00\x00\x01x]")
}

func TestReadAndWriteWaitForTheHandshake(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		for _, readBeganFirst := range []bool{true, false} {
			c, peer := testkit.Pair(t, "tcp", patient)
			read := func() string { p := make([]byte, 2); _, _ = io.ReadFull(c, p); return string(p) }
			var got <-chan string
			if readBeganFirst {
				got = testkit.Go(read)
				testkit.Quiet(t, got, "input")
			}
			secure, started := stalledHandshake(t, c, peer, server, client)
			if !readBeganFirst {
				got = testkit.Go(read)
			}
			written := testkit.WriteInBackground(c, []byte("out"))
			testkit.Quiet(t, written, "end of a Write")

			testkit.Expect(t, secure, "out")
			testkit.Send(t, secure, "in")
			assert.Equal(t, "in", testkit.Await(t, got))
			require.NoError(t, errors.Join(testkit.Await(t, started), testkit.Await(t, written)))
		}
	})
}

func TestQueuedOutputAroundStartTLS(t *testing.T) {
	testkit.EachTLSVersion(t, func(t *testing.T, server, client *tls.Config) {
		conn, peer := pipePair(t) // which takes nothing until it is read, so the output stays queued
		c := mustAdopt(t, conn, patient)
		var group netpoll.Group
		require.NoError(t, errors.Join(group.Add(c), netpoll.Send(c, []byte("sent, "))))
		group.Send([]byte("broadcast, "))
		testkit.Pend(t, c.Writer(), "pending")
		started := goStartTLS(t, c, client)
		testkit.Expect(t, peer, "sent, broadcast, pending\x16")

		require.NoError(t, netpoll.Send(c, []byte("sent, ")))
		group.Send([]byte("broadcast"))
		secure := tls.Server(rewound{peer, io.MultiReader(strings.NewReader("\x16"), peer)}, server)
		testkit.Expect(t, secure, "sent, broadcast")
		require.NoError(t, errors.Join(testkit.Await(t, started), peer.Close()))
	})
}

func TestFailedStartTLSSendsNothingThatWasQueuedMeanwhile(t *testing.T) {
	testkit.CheckLeaks(t)
	_, client := testkit.TLSConfigs(t)
	for _, stallAfter := range []string{"go", "go ahead\x16"} {
		conn, peer := pipePair(t)
		c := mustAdopt(t, conn, patient)
		var group netpoll.Group
		require.NoError(t, group.Add(c))
		testkit.Pend(t, c.Writer(), "go ahead")
		started := goStartTLS(t, c, client)
		testkit.Expect(t, peer, stallAfter)
		require.NoError(t, netpoll.Send(c, []byte("secret")))
		group.Send([]byte("secret"))

		require.NoError(t, c.Close())
		assert.ErrorIs(t, testkit.Await(t, started), net.ErrClosed)
		seen, _ := io.ReadAll(peer)
		assert.False(t, bytes.Contains(seen, []byte("secret")), "stalled after %q", stallAfter)
	}
}

func TestTimeoutsOfOtherCallsHoldDuringTheHandshake(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	c, peer := testkit.CheckedPair(t, patient, netpoll.WithReadTimeout(testkit.Briefly))
	secure, started := stalledHandshake(t, c, peer, server, client)
	require.NoError(t, c.SetWriteTimeout(testkit.Briefly))
	assert.ErrorIs(t, testkit.Await(t, testkit.GoRead(c)), netpoll.ErrReadTimeout)
	assert.ErrorIs(t, testkit.Await(t, testkit.WriteInBackground(c, []byte("x"))), netpoll.ErrWriteTimeout)
	require.NoError(t, errors.Join(secure.Handshake(), testkit.Await(t, started)), "the handshake has a timeout of its own")
}

func TestCopyIntoAConnectionThatStartsTLS(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	name := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(name, []byte("from a file"), 0o600))
	file, err := os.Open(name)
	require.NoError(t, err)
	defer file.Close()

	c, peer := testkit.Pair(t, "tcp", patient)
	source, feeder := testkit.Pair(t, "tcp")
	spliced := testkit.Go(func() error { _, err := io.Copy(c, source); return err })
	testkit.Send(t, feeder, "plain")
	testkit.Expect(t, peer, "plain")

	secure, started := stalledHandshake(t, c, peer, server, client)
	testkit.Send(t, feeder, "from a socket")
	testkit.Expect(t, secure, "from a socket")
	require.NoError(t, errors.Join(feeder.Close(), testkit.Await(t, spliced), testkit.Await(t, started)))
	_, err = io.Copy(c, file)
	require.NoError(t, err)
	testkit.Expect(t, secure, "from a file")
}

func TestCopyFromAConnectionThatStartsTLS(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	c, peer := testkit.CheckedPair(t, patient)
	sink, drain := testkit.Pair(t, "tcp")
	copied := testkit.Go(func() error { _, err := io.Copy(sink, c); return err })
	testkit.Send(t, peer, "plain")
	testkit.Expect(t, drain, "plain")

	started := goStartTLS(t, c, client)
	secure := tls.Server(peer, server)
	if _, err := secure.Write([]byte("secret")); err != nil { // the copy is reading the socket itself
		assert.ErrorIs(t, testkit.Await(t, started), netpoll.ErrConcurrentAccess)
		assert.Error(t, testkit.Await(t, copied))
		return
	}
	testkit.Expect(t, drain, "secret")
	require.NoError(t, errors.Join(testkit.Await(t, started), secure.Close(), testkit.Await(t, copied)))
}

func TestFailedStartTLSClosesWithItsCause(t *testing.T) {
	testkit.CaptureLogs(t)
	_, client := testkit.TLSConfigs(t)
	type stall struct {
		c      netpoll.Connection
		peer   net.Conn
		cancel func()
	}
	for name, tc := range map[string]struct {
		end   func(t *testing.T, s stall)
		cause error
	}{
		"Close":        {func(_ *testing.T, s stall) { _ = s.c.Close() }, net.ErrClosed},
		"ctx":          {func(_ *testing.T, s stall) { s.cancel() }, context.Canceled},
		"a deadline":   {func(_ *testing.T, s stall) { _ = s.c.SetReadDeadline(time.Now()) }, os.ErrDeadlineExceeded},
		"a half-close": {func(t *testing.T, s stall) { testkit.CloseWrite(t, s.peer) }, io.EOF},
		"a reset":      {func(t *testing.T, s stall) { testkit.Reset(t, s.peer) }, socketErrno(syscall.ECONNRESET, 10054)},
	} {
		tc := tc
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t, patient, netpoll.WithOnRequest(testkit.Echo))
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			started := testkit.Go(func() error { return netpoll.StartTLS(ctx, c, client) })
			testkit.Expect(t, peer, "\x16")
			read, written := testkit.GoRead(c), testkit.WriteInBackground(c, []byte("secret"))

			tc.end(t, stall{c, peer, cancel})
			err := testkit.Await(t, started)
			assert.ErrorIs(t, err, tc.cause)
			assert.Equal(t, err, netpoll.CloseCause(c))
			assert.Error(t, testkit.Await(t, read))
			assert.ErrorIs(t, testkit.Await(t, written), netpoll.ErrConnClosed)
			seen, _ := io.ReadAll(peer)
			assert.False(t, bytes.Contains(seen, []byte("secret")), "a Write went out in the clear")
		})
	}
}

func TestStartTLSTimesOut(t *testing.T) {
	testkit.CheckLeaks(t)
	server, _ := testkit.TLSConfigs(t)
	for name, before := range map[string]func(c netpoll.Connection, peer net.Conn){
		"a silent peer":             func(netpoll.Connection, net.Conn) {},
		"output that is never read": func(c netpoll.Connection, _ net.Conn) { testkit.Pend(t, c.Writer(), "go ahead") },
		"a Write that is stuck": func(c netpoll.Connection, peer net.Conn) {
			testkit.WriteInBackground(c, []byte("xy"))
			testkit.Expect(t, peer, "x")
		},
	} {
		conn, peer := pipePair(t)
		c := mustAdopt(t, conn, netpoll.WithHandshakeTimeout(testkit.Briefly))
		before(c, peer)
		err := testkit.Await(t, goStartTLS(t, c, server))
		requireNetTimeout(t, err, netpoll.ErrReadTimeout)
		assert.Equal(t, err, netpoll.CloseCause(c), name)
		require.NoError(t, peer.Close())
	}
}

func TestStartTLSSurvivesAPanicInTheConfig(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	_, client := testkit.TLSConfigs(t)
	c, peer := testkit.CheckedPair(t, patient)
	go tls.Client(peer, client).Handshake() //nolint:errcheck // it fails
	err := netpoll.StartTLS(testkit.Context(t), c, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		panic("a TLS callback's bug")
	}})
	assert.ErrorIs(t, err, netpoll.ErrPanic)
	logs.Await(t, "a TLS callback's bug")
}

func TestStartTLSAfterAnEnd(t *testing.T) {
	testkit.CheckLeaks(t)
	server, _ := testkit.TLSConfigs(t)
	c, _ := testkit.Pair(t, "tcp")
	require.NoError(t, netpoll.CloseWrite(c))
	assert.ErrorIs(t, netpoll.StartTLS(testkit.Context(t), c, server), netpoll.ErrConnClosed)
	assert.False(t, c.IsActive())

	c, _ = testkit.Pair(t, "tcp")
	require.NoError(t, c.Close())
	assert.ErrorIs(t, netpoll.StartTLS(testkit.Context(t), c, server), net.ErrClosed)

	c, peer := testkit.Pair(t, "tcp")
	testkit.CloseWrite(t, peer)
	testkit.AwaitInactive(t, c)
	testkit.Pend(t, c.Writer(), "go ahead")
	assert.ErrorIs(t, netpoll.StartTLS(testkit.Context(t), c, server), io.EOF)
	testkit.ExpectRest(t, peer, []byte("go ahead"))
}

func TestSecondStartTLSChangesNothing(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	c, peer := testkit.CheckedPair(t, patient)
	secure, first := stalledHandshake(t, c, peer, server, client)
	second := goStartTLS(t, c, client)
	testkit.Quiet(t, second, "end of the second call")
	require.NoError(t, errors.Join(secure.Handshake(), testkit.Await(t, first)))
	assert.ErrorContains(t, testkit.Await(t, second), "TLS already")
	assert.ErrorContains(t, netpoll.StartTLS(testkit.Context(t), c, nil), "TLS already")
	testkit.Send(t, c, "as before")
	testkit.Expect(t, secure, "as before")
}

func TestAfterStartTLSItIsAsWithTLS(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	c, peer := testkit.CheckedPair(t, patient)
	ctx, cancel := context.WithCancel(context.Background())
	secure := tls.Server(peer, server)
	sent := testkit.WriteInBackground(secure, []byte("request"))
	require.NoError(t, errors.Join(netpoll.StartTLS(ctx, c, client), testkit.Await(t, sent)))
	cancel()

	assert.ErrorIs(t, c.(*netpoll.TCPConnection).Detach(), netpoll.ErrUnsupported)
	require.NoError(t, secure.CloseWrite())
	testkit.ExpectRest(t, c, []byte("request"))
	testkit.Send(t, c, "reply")
	require.NoError(t, netpoll.CloseWrite(c))
	testkit.ExpectRest(t, secure, []byte("reply"))
}

func TestHandshakeIsNotIdleTime(t *testing.T) {
	server, client := testkit.TLSConfigs(t)
	testkit.CheckLeaks(t)
	var release func()
	c, peer := testkit.Pair(t, "tcp", patient, netpoll.WithMaxIdleTime(testkit.Briefly),
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context { release = netpoll.Hold(c); return nil }))
	secure, started := stalledHandshake(t, c, peer, server, client)
	release()
	testkit.Quiet(t, started, "end of the handshake")
	_ = secure.Handshake() // the connection may be idle before this has sent its tickets
	require.NoError(t, testkit.Await(t, started))
	testkit.Eventually(t, func() bool { return errors.Is(netpoll.CloseCause(c), netpoll.ErrMaxIdleTime) }, "the idle limit")
}

func TestShutdownEndsAStalledStartTLS(t *testing.T) {
	testkit.CheckLeaks(t)
	server, _ := testkit.TLSConfigs(t)
	s := serveMail(t, server)
	askForTLS(t, testkit.DialNet(t, s.Addr), "")
	ctx, cancel := context.WithCancel(context.Background())
	cancel() // which ends the second of grace
	_ = s.Shutdown(ctx)
	assert.ErrorIs(t, testkit.Await(t, s.Causes), netpoll.ErrShutdown)
}

func TestShutdownLetsStartTLSFinishAndServesOneRequest(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	testkit.TimedTrial(t, time.Second/2, func() error {
		s := serveMail(t, server)
		plain := testkit.DialNet(t, s.Addr)
		askForTLS(t, plain, "")
		stopped := testkit.BeginShutdown(t, s.Server)
		secure := tls.Client(plain, client)
		_, _ = io.WriteString(secure, "first\r\n") // fails only if the read does
		reply, err := io.ReadAll(secure)
		if err == nil && string(reply) != "true first\r\n" {
			err = fmt.Errorf("the reply is %q", reply)
		}
		return errors.Join(err, testkit.Await(t, stopped))
	})
}
