package chaos

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const relayPairs = 16

type relayEnding int

const (
	relayInOrder relayEnding = iota // nothing may be lost
	relayReset                      // by a peer, at any moment
	relayClosed                     // by the user, at any moment
	relayEndings
)

// A relaySide is one connection of a pair, and its peer.
type relaySide struct {
	c      netpoll.Connection
	peer   net.Conn
	socket net.Conn // beneath the peer's TLS
	kind   string

	pending, stream []byte // what c has yet to flush, and what the peer sends
	writeErr        error
	got             []byte
	readErr         error
}

// runRelayChaos relays connections of random kinds. A peer must get the other's
// bytes in order, and a clean end only after all of them.
func runRelayChaos(t *testing.T, random dice) {
	serverTLS, clientTLS := testkit.TLSConfigs(t)
	serverTLS.SessionTicketsDisabled = true
	listeners := []net.Listener{testkit.ListenNet(t, "tcp")}
	if runtime.GOOS != "windows" {
		listeners = append(listeners, listeners[0], testkit.ListenNet(t, "unix"))
	}
	var pairs sync.WaitGroup
	for i := 0; i < relayPairs; i++ {
		var sides [2]relaySide
		for i := range sides {
			sides[i].open(t, random, listeners[random.Intn(len(listeners))], serverTLS, clientTLS)
		}
		pairs.Add(1)
		go func(d dice) {
			defer pairs.Done()
			ending := relayEnding(max(d.Intn(int(relayEndings)+1)-1, 0))
			assert.NoError(t, relayOnePair(d, &sides, ending), "%s to %s, ending %d", sides[0].kind, sides[1].kind, ending)
		}(newDice(random.Int63()))
	}
	pairs.Wait()
}

func (s *relaySide) open(t *testing.T, d dice, ln net.Listener, serverTLS, clientTLS *tls.Config) {
	s.socket, s.kind = testkit.DialNet(t, ln.Addr()), ln.Addr().Network()
	require.NoError(t, s.socket.SetDeadline(time.Now().Add(chaosHang)))
	ours, err := ln.Accept()
	require.NoError(t, err)
	if tcp, ok := ours.(*net.TCPConn); ok && d.oneIn(5) {
		ours, s.kind = struct{ *net.TCPConn }{tcp}, "wrapper"
	}
	s.c, err = netpoll.Adopt(ours, netpoll.WithReadBufferLimit(kiB*d.size(10)), netpoll.WithHandshakeTimeout(chaosHang))
	require.NoError(t, err)
	if s.peer = s.socket; d.oneIn(4) {
		secure := tls.Client(s.socket, clientTLS)
		shaken := testkit.Go(secure.Handshake)
		require.NoError(t, errors.Join(netpoll.StartTLS(context.Background(), s.c, serverTLS), <-shaken))
		s.peer, s.kind = secure, s.kind+" with TLS"
	}
	if d.oneIn(2) {
		testkit.ShrinkSendBuffer(s.c)
	}
	s.stream = chaosNoise()[d.Intn(miB):][:max(d.size(20), d.size(20))-1]
	if d.oneIn(3) {
		s.pending = chaosNoise()[d.Intn(miB):][:d.size(14)]
		require.NoError(t, d.stage(s.c.Writer(), s.pending))
	}
}

func relayOnePair(d dice, sides *[2]relaySide, ending relayEnding) error {
	var peers sync.WaitGroup
	for i := range sides {
		s, writer, reader := &sides[i], newDice(d.Int63()), newDice(d.Int63())
		defer s.socket.Close() //nolint:errcheck // it may have been reset
		peers.Add(2)
		go func() { defer peers.Done(); s.writeErr = s.send(writer) }()
		go func() { defer peers.Done(); s.readErr = s.receive(reader) }()
	}
	d.maybeStall()
	done := make(chan error, 2)
	netpoll.Relay(sides[0].c, sides[1].c, func(err error) { done <- err })
	switch victim := &sides[d.Intn(2)]; ending {
	case relayReset:
		time.Sleep(d.delay())
		if tcp, ok := victim.socket.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		} else {
			ending = relayEndings // a unix socket can only end cleanly, wherever its stream has got to
		}
		_ = victim.socket.Close()
	case relayClosed:
		time.Sleep(d.delay())
		_ = victim.c.Close()
	}

	var result error
	select {
	case result = <-done:
	case <-time.After(chaosHang):
		return errors.New("done has not run")
	}
	if peers.Wait(); len(done) > 0 || netpoll.CloseCause(sides[0].c) == nil || netpoll.CloseCause(sides[1].c) == nil {
		return errors.New("done ran twice, or a side is still open")
	}
	if ending != relayInOrder {
		result = nil
	}
	return errors.Join(result, sides[0].check(sides[1].stream, ending), sides[1].check(sides[0].stream, ending))
}

func (s *relaySide) send(d dice) error {
	for rest := s.stream; len(rest) > 0; {
		if d.oneIn(4) {
			d.maybeStall()
		}
		n, err := s.peer.Write(rest[:min(d.size(20), len(rest))])
		if rest = rest[n:]; err != nil {
			return err
		}
	}
	return s.peer.(interface{ CloseWrite() error }).CloseWrite()
}

func (s *relaySide) receive(d dice) error {
	for buf := make([]byte, 128*kiB); ; {
		if d.oneIn(4) {
			d.maybeStall()
		}
		n, err := s.peer.Read(buf[:max(d.size(17), d.size(17), kiB)])
		if s.got = append(s.got, buf[:n]...); err != nil {
			return err
		}
	}
}

func (s *relaySide) check(sent []byte, ending relayEnding) error {
	want := append(bytes.Clone(s.pending), sent...)
	_, isTCP := s.socket.(*net.TCPConn)
	// The kernel reports a reset once, so the peer's writer may have taken it.
	looksClean := s.readErr == io.EOF && s.writeErr == nil && isTCP && ending != relayEndings
	switch err := errors.Join(s.readErr, s.writeErr); {
	case !bytes.HasPrefix(want, s.got):
		return errWrongEcho
	case errors.Is(err, os.ErrDeadlineExceeded), ending == relayInOrder && (s.readErr != io.EOF || s.writeErr != nil):
		return err
	case len(s.got) < len(want) && (ending == relayInOrder || looksClean):
		return fmt.Errorf("a clean end after %d of %d bytes", len(s.got), len(want))
	}
	return nil
}
