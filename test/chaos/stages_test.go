package chaos

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const stagedSessions = 30

// A staged request is a command and its argument, in the framing of the moment.
// Its reply is a byte that says whether it came secured, and then the request.
const (
	justEcho     = 'e'
	changeFramer = 'f' // to the framing that follows
	secureIt     = 's' // after the reply, in the way that follows
	injected     = 'i' // follows secureIt in the clear, and must never be served
)

// The framings.
const (
	byLine = '0' + iota
	byLength
	byHand // as byLength, with no Framer
)

var stagedFramers = map[byte]netpoll.Framer{
	byLine:   netpoll.Delimiter{Bytes: []byte("\n")},
	byLength: netpoll.LengthField{Width: 4},
	byHand:   nil,
}

// The ways to start TLS.
const (
	afterTheReply = 'a' + iota
	withNoReply   // so the hello may come with the request
	rolesReversed
	bySabotage // plain text follows the request
)

// sentMidHandshake must be the first thing in the secured stream.
const sentMidHandshake = "queued during the handshake"

var stagedText = sync.OnceValue(func() []byte {
	return bytes.ReplaceAll(chaosNoise()[:128*kiB], []byte("\n"), []byte(" "))
})

type stagedServer struct {
	t                    *testing.T
	loop                 netpoll.EventLoop
	serverTLS, clientTLS *tls.Config
}

// runStagedChaos has connections of every origin adopted, and then change their
// framing and start TLS in the middle of a pipeline.
func runStagedChaos(t *testing.T, random dice) {
	testkit.CaptureLogs(t) // of the handshakes that are meant to fail
	s := &stagedServer{t: t}
	s.serverTLS, s.clientTLS = testkit.TLSConfigs(t)
	s.clientTLS.Certificates = nil // so that it makes a client of an accepted connection too
	var err error
	s.loop, err = netpoll.NewEventLoop(s.handle, netpoll.WithFramer(stagedFramers[byLine]), netpoll.WithHandshakeTimeout(chaosHang))
	require.NoError(t, err)
	listeners := []net.Listener{testkit.ListenNet(t, "tcp"), testkit.Listen(t, "tcp")}

	var sessions sync.WaitGroup
	for id := 0; id < stagedSessions; id++ {
		id, d := id, newDice(random.Int63())
		conn, peer := net.Pipe()
		if !d.oneIn(4) {
			ln := listeners[d.Intn(len(listeners))]
			peer, err = net.Dial("tcp", ln.Addr().String())
			require.NoError(t, err)
			conn, err = ln.Accept()
			require.NoError(t, err)
		}
		if d.oneIn(4) {
			conn = struct{ net.Conn }{conn}
		}
		adopted := make(chan error, 1)
		go func(d dice) { adopted <- s.adopt(d, conn) }(newDice(d.Int63()))
		sessions.Add(1)
		go func() {
			defer sessions.Done()
			session := stagedSession{dice: d, server: s, framing: byLine}
			cut, err := session.run(peer)
			if err = errors.Join(err, <-adopted); !cut || errors.Is(err, errWrongEcho) || errors.Is(err, os.ErrDeadlineExceeded) {
				assert.NoError(t, err, "staged session %d on a %T: %s", id, conn, session.plan)
			}
		}()
	}
	sessions.Wait()
	require.NoError(t, s.loop.Shutdown(testkit.Context(t)))
}

// adopt takes conn over, perhaps after reading some of it.
func (s *stagedServer) adopt(d dice, conn net.Conn) error {
	var early []byte
	if d.oneIn(2) {
		early = make([]byte, d.size(14))
		n, _ := conn.Read(early) // an error comes again
		early = early[:n]
	}
	d.maybeStall()
	state := &stagedState{dice: d, framing: byLine}
	_, err := netpoll.Adopt(conn, netpoll.WithEventLoop(s.loop), netpoll.WithInput(early), netpoll.WithReadBufferLimit(d.size(17)),
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			_ = c.AddCloseCallback(func(c netpoll.Connection) error {
				assert.NotErrorIs(s.t, netpoll.CloseCause(c), netpoll.ErrPanic)
				return nil
			})
			return context.WithValue(context.Background(), chaosKey{}, state)
		}))
	return err
}

// stagedState has no lock, so that the race detector sees handlers that overlap.
type stagedState struct {
	dice
	framing byte
}

func (s *stagedServer) handle(ctx context.Context, c netpoll.Connection) error {
	state := ctx.Value(chaosKey{}).(*stagedState)
	state.maybeStall()
	request, err := state.receive(c)
	if err != nil || !assert.NotEqual(s.t, byte(injected), request[0], "plain text was served behind StartTLS") {
		return c.Close()
	}
	_, secured := netpoll.ConnectionState(c)
	reply := stagedReply(secured, request)
	switch {
	case request[0] == secureIt && request[1] == withNoReply:
	case state.oneIn(3):
		err = netpoll.Send(c, reply)
	case request[0] == secureIt && state.oneIn(2):
		err = state.stage(c.Writer(), reply)
	default:
		err = state.put(c, reply, secured)
	}
	switch {
	case err != nil:
	case request[0] == changeFramer:
		state.framing = request[1]
		err = netpoll.SetFramer(c, stagedFramers[state.framing])
	case request[0] == secureIt:
		err = s.secure(ctx, c, request[1])
		assert.Equal(s.t, reply[1:], request, "a slice on loan")
	}
	if err != nil {
		return c.Close()
	}
	return c.Reader().Release()
}

func (s *stagedState) receive(c netpoll.Connection) ([]byte, error) {
	size := netpoll.FrameSize(c)
	if s.framing == byHand {
		header, err := c.Reader().Peek(4)
		if err != nil {
			return nil, err
		}
		size += 4 + int(binary.BigEndian.Uint32(header)) // to zero, or the echo is wrong
	}
	frame, err := s.take(c.Reader(), size)
	switch {
	case err != nil:
		return nil, err
	case s.framing == byLine:
		return frame[:size-1], nil
	}
	return frame[4:], nil
}

func (s *stagedServer) secure(ctx context.Context, c netpoll.Connection, way byte) error {
	config := s.serverTLS.Clone()
	if way == rolesReversed {
		config = s.clientTLS.Clone()
	}
	config.VerifyConnection = func(tls.ConnectionState) error { return netpoll.Send(c, []byte(sentMidHandshake)) }
	_ = c.SetWriteDeadline(time.Time{}) // put may have left a tight one
	err := netpoll.StartTLS(ctx, c, config)
	assert.True(s.t, err != nil || way != bySabotage, "the handshake overlooked plain text")
	return err
}

func stagedReply(secured bool, request []byte) []byte {
	if secured {
		return append([]byte{'+'}, request...)
	}
	return append([]byte{'-'}, request...)
}

// A stagedSession is the client's side of one connection.
type stagedSession struct {
	dice
	server  *stagedServer
	framing byte
	secured bool
	plan    string

	requests, replies []byte // of the next exchange
}

// run reports whether it chose to cut the session short, which may end it with any error.
func (s *stagedSession) run(c net.Conn) (cut bool, err error) {
	if s.oneIn(2) {
		s.plan = "our client,"
		c, err = netpoll.Adopt(c, netpoll.WithReadBufferLimit(s.size(17)), netpoll.WithHandshakeTimeout(chaosHang))
		if err != nil {
			return false, err
		}
	}
	socket := c
	defer socket.Close()
	if cut = s.oneIn(4); cut {
		defer time.AfterFunc(s.delay(), func() { _ = socket.Close() }).Stop()
	}

	s.script()
	way := byte(afterTheReply + s.Intn(4))
	s.plan += fmt.Sprintf(" TLS in way %c,", way)
	if way == withNoReply {
		err = s.exchange(c)
		s.ask(secureIt, way)
		s.replies = nil
	} else {
		s.ask(secureIt, way)
	}
	if way == bySabotage {
		replies := s.replies
		s.ask(injected, []byte("and more than a record's header")...)
		s.replies = replies
		if err = s.exchange(c); errors.Is(err, errWrongEcho) {
			return cut, err
		}
		_, err = io.Copy(io.Discard, struct{ io.Reader }{c}) // until the server closes
		return true, err
	}
	if err = errors.Join(err, s.exchange(c)); err != nil {
		return cut, err
	}
	if c, err = s.secure(c, way); err != nil {
		return cut, err
	}
	s.secured, s.replies = true, []byte(sentMidHandshake)
	s.script()
	return cut, s.exchange(c)
}

// script adds some requests, among which the framing changes.
func (s *stagedSession) script() {
	for n := s.size(4); n > 0; n-- {
		if !s.oneIn(3) {
			s.ask(justEcho, stagedText()[s.Intn(64*kiB):][:s.size(16)]...)
			continue
		}
		next := byte(byLine + s.Intn(len(stagedFramers)))
		s.ask(changeFramer, next)
		s.framing = next
		s.plan += fmt.Sprintf(" framing %c,", next)
	}
}

func (s *stagedSession) ask(command byte, argument ...byte) {
	request := append([]byte{command}, argument...)
	if s.framing == byLine {
		s.requests = append(append(s.requests, request...), '\n')
	} else {
		s.requests = append(binary.BigEndian.AppendUint32(s.requests, uint32(len(request))), request...)
	}
	s.replies = append(s.replies, stagedReply(s.secured, request)...)
}

// exchange sends the requests in random pieces, and checks the replies meanwhile.
func (s *stagedSession) exchange(c net.Conn) error {
	requests, replies, sender := s.requests, s.replies, chaosSession{dice: newDice(s.Int63())}
	if s.requests, s.replies = nil, nil; s.secured {
		sender.tls = s.server.clientTLS // so that no write times out
	}
	sent := testkit.Go(func() error { return sender.send(sender.dice, c, requests, endInOrder) })
	receiver := chaosSession{dice: s.dice}
	err := receiver.receive(c, replies)
	if err != nil {
		_ = c.Close() // frees the sender
	}
	err = errors.Join(err, <-sent)
	_ = c.SetDeadline(time.Now().Add(chaosHang))
	return err
}

func (s *stagedSession) secure(c net.Conn, way byte) (net.Conn, error) {
	config, wrap := s.server.clientTLS, tls.Client
	if way == rolesReversed {
		config, wrap = s.server.serverTLS, tls.Server
	}
	if ours, ok := c.(netpoll.Connection); ok {
		return c, netpoll.StartTLS(context.Background(), ours, config)
	}
	secure := wrap(c, config)
	return secure, secure.Handshake()
}
