package chaos

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// TestChaos runs seeds 1, 2, ... for two seconds. NETPOLL_SOAK=10m runs fresh
// seeds for that long, and NETPOLL_SEED=n repeats one. A seed fixes what each
// session does, but not how the sessions interleave.
func TestChaos(t *testing.T) {
	seed, step, duration := int64(1), int64(1), 2*time.Second
	var err error
	if soak := os.Getenv("NETPOLL_SOAK"); soak != "" {
		seed = time.Now().UnixNano()
		duration, err = time.ParseDuration(soak)
		require.NoError(t, err)
	}
	if fixed := os.Getenv("NETPOLL_SEED"); fixed != "" {
		step = 0
		seed, err = strconv.ParseInt(fixed, 10, 64)
		require.NoError(t, err)
	}
	for start := time.Now(); time.Since(start) < duration; seed += step {
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { runChaos(t, seed) }) {
			t.Fatalf("to repeat: NETPOLL_SEED=%d", seed)
		}
	}
}

const (
	chaosSessions   = 200
	chaosConcurrent = 40
	chaosHang       = 3 * testkit.Hang
)

// blocksOnLoan has a count to give only under the tag netpoll_debug.
var blocksOnLoan = func() int { return 0 }

func runChaos(t *testing.T, seed int64) {
	testkit.CheckLeaks(t)
	runtime.GC()
	stats, blocks := netpoll.ReadStats(), blocksOnLoan()

	random := newDice(seed)
	serverTLS, clientTLS := testkit.TLSConfigs(t)
	serverTLS.SessionTicketsDisabled = true // unread tickets would turn a client's Close into a reset
	var served [chaosSessions]chaosProgress
	var servers []*chaosServer
	networks := []string{"tcp", "unix"}
	if runtime.GOOS == "windows" { // unix sockets may be missing, which would skip the round
		networks = networks[:1]
	}
	for _, network := range networks {
		for _, framed := range []bool{false, true} {
			servers = append(servers,
				startChaosServer(t, random, served[:], network, framed, nil),
				startChaosServer(t, random, served[:], network, framed, serverTLS))
		}
	}

	slots := make(chan struct{}, chaosConcurrent)
	for id := range served {
		s := chaosSession{id: id, dice: newDice(random.Int63()), server: servers[random.Intn(len(servers))], served: &served[id]}
		if s.server.secure {
			s.tls = clientTLS
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			err := s.run()
			assert.NoError(t, err, "session %d (%s): %s", s.id, s.server.name, s.plan)
		}()
	}
	for i := 0; i < chaosConcurrent; i++ {
		slots <- struct{}{}
	}

	for _, s := range servers {
		testkit.Eventually(t, func() bool { return s.open.Load() == 0 }, s.name+" to notice that its clients have left")
		require.NoError(t, s.Shutdown(testkit.Context(t)))
	}
	runPushChaos(t, random)
	runRelayChaos(t, random)
	runStagedChaos(t, random)
	testkit.Eventually(t, func() bool {
		runtime.GC() // the blocks of closed connections are left to the collector
		now := netpoll.ReadStats()
		return now.Open <= stats.Open && now.Paused <= stats.Paused && now.BufferBytes <= stats.BufferBytes && blocksOnLoan() <= blocks
	}, "connections, buffers and blocks to be back where they began")
}

type dice struct{ *rand.Rand }

func newDice(seed int64) dice { return dice{rand.New(rand.NewSource(seed))} }

func (d dice) oneIn(n int) bool { return d.Intn(n) == 0 }

// size is from 1 to 1<<bits, with every order of magnitude as likely.
func (d dice) size(bits int) int { return 1 + d.Intn(1<<d.Intn(bits+1)) }

// delay is up to 8 ms, and mostly far less.
func (d dice) delay() time.Duration { return time.Duration(d.size(13)) * time.Microsecond }

func (d dice) maybeStall() {
	if d.oneIn(8) {
		time.Sleep(d.delay())
	}
}

// persist repeats try for as long as it times out, with a deadline that starts
// tight, or, if it may not time out, calls it once.
func (d dice) persist(mayTimeOut bool, setDeadline func(time.Time) error, try func() error) error {
	if mayTimeOut && d.oneIn(3) {
		for wait := d.delay(); wait < time.Second; wait *= 2 {
			_ = setDeadline(time.Now().Add(wait))
			if err := try(); !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
		}
	}
	_ = setDeadline(time.Now().Add(chaosHang))
	return try()
}

// A chaosMessage is a length (4 bytes), a session (2), a sequence number (1), a
// command (1), a payload and a checksum (4).
type chaosMessage []byte

const chaosHeader, chaosTrailer = 8, 4

type chaosCommand byte

const (
	echoIt chaosCommand = iota
	swallowIt
	echoAndClose
	echoAndCloseElsewhere // from another goroutine, at any moment
)

var chaosFramer = netpoll.WithFramer(netpoll.LengthField{Width: 4, Adjust: -4})

var chaosNoise = sync.OnceValue(func() []byte { return testkit.Pattern(2 * miB) })

func appendChaosMessage(dst []byte, d dice, session, sequence int, command chaosCommand) []byte {
	payload := chaosNoise()[d.Intn(miB):][:d.size(19)-1]
	m := binary.BigEndian.AppendUint32(dst, uint32(chaosHeader+len(payload)+chaosTrailer))
	m = binary.BigEndian.AppendUint16(m, uint16(session))
	m = append(append(m, byte(sequence), byte(command)), payload...)
	return binary.BigEndian.AppendUint32(m, crc32.ChecksumIEEE(m[len(dst):]))
}

func (m chaosMessage) size() int             { return int(binary.BigEndian.Uint32(m)) }
func (m chaosMessage) session() int          { return int(binary.BigEndian.Uint16(m[4:])) }
func (m chaosMessage) sequence() int         { return int(m[6]) }
func (m chaosMessage) command() chaosCommand { return chaosCommand(m[7]) }

func (m chaosMessage) intact() bool {
	end := len(m) - chaosTrailer
	return crc32.ChecksumIEEE(m[:end]) == binary.BigEndian.Uint32(m[end:])
}

// take consumes n bytes by one of the Reader's methods.
func (d dice) take(r netpoll.Reader, n int) ([]byte, error) {
	switch d.Intn(4) {
	case 0:
		return r.Next(n)
	case 1:
		return r.ReadBinary(n)
	case 2:
		p, err := r.Peek(n)
		if err != nil {
			return nil, err
		}
		return p, r.Skip(n)
	default:
		slice, err := r.Slice(n)
		if err != nil {
			return nil, err
		}
		p, err := slice.ReadBinary(n)
		return p, errors.Join(err, slice.Release())
	}
}

// stage makes p pending by one of the Writer's methods.
func (d dice) stage(w netpoll.Writer, p []byte) error {
	switch d.Intn(3) {
	case 0:
		_, err := w.WriteBinary(p)
		return err
	case 1:
		buf := netpoll.NewLinkBuffer()
		_, _ = buf.WriteBinary(p)
		return w.Append(buf)
	default:
		head := d.Intn(len(p) + 1)
		room, err := w.Malloc(head)
		if err != nil {
			return err
		}
		copy(room, p)
		return w.WriteDirect(p[head:], 0)
	}
}

// put sends all of p. Under TLS a write that has timed out cannot be resumed.
func (d dice) put(c net.Conn, p []byte, secure bool) error {
	if c, ours := c.(netpoll.Connection); ours && !d.oneIn(3) {
		if err := d.stage(c.Writer(), p); err != nil {
			return err
		}
		return d.persist(!secure, c.SetWriteDeadline, c.Writer().Flush)
	}
	return d.persist(!secure, c.SetWriteDeadline, func() error {
		n, err := c.Write(p)
		p = p[n:]
		return err
	})
}

// chaosProgress counts the messages of one session that the server has checked.
type chaosProgress struct{ atomic.Int64 }

type chaosServer struct {
	*testkit.Server
	t              *testing.T
	name           string
	framed, secure bool
	served         []chaosProgress
	open           atomic.Int64
}

// chaosState has no lock, so that the race detector sees callbacks that overlap.
type chaosState struct {
	dice
	received int
	closed   bool
}

type chaosKey struct{}

func startChaosServer(t *testing.T, d dice, served []chaosProgress, network string, framed bool, config *tls.Config) *chaosServer {
	t.Helper()
	s := &chaosServer{t: t, framed: framed, secure: config != nil, served: served}
	limit := kiB * d.size(10)
	s.name = fmt.Sprintf("%s, framed %v, TLS %v, limit %d", network, framed, s.secure, limit)
	opts := []netpoll.Option{netpoll.WithOnPrepare(s.prepare), netpoll.WithReadBufferLimit(limit)}
	if framed {
		opts = append(opts, chaosFramer)
	}
	if s.secure {
		opts = append(opts, netpoll.WithTLS(config), netpoll.WithHandshakeTimeout(chaosHang))
	}
	s.Server = testkit.ServeOn(t, testkit.Listen(t, network), s.handle, opts...)
	return s
}

func (s *chaosServer) prepare(c netpoll.Connection) context.Context {
	state := &chaosState{dice: newDice(0)}
	s.open.Add(1)
	_ = c.AddCloseCallback(func(c netpoll.Connection) error {
		assert.False(s.t, state.closed, "a second close callback")
		assert.NotErrorIs(s.t, netpoll.CloseCause(c), netpoll.ErrPanic)
		state.closed = true
		s.open.Add(-1)
		return nil
	})
	return context.WithValue(context.Background(), chaosKey{}, state)
}

func (s *chaosServer) handle(ctx context.Context, c netpoll.Connection) error {
	state := ctx.Value(chaosKey{}).(*chaosState)
	assert.False(s.t, state.closed, "OnRequest after the close callback")
	state.maybeStall()
	m, err := s.receive(state.dice, c)
	if err != nil {
		return c.Close()
	}
	if m == nil {
		return nil
	}
	if !assert.True(s.t, m.intact(), "checksum (%s)", s.name) || !assert.Equal(s.t, state.received, m.sequence(), s.name) {
		return c.Close()
	}
	state.received++
	state.Seed(int64(binary.BigEndian.Uint32(m[len(m)-chaosTrailer:])))
	s.served[m.session()].Add(1)

	if m.command() == echoAndCloseElsewhere {
		time.AfterFunc(state.delay(), func() { _ = c.Close() })
	}
	if m.command() != swallowIt {
		err = state.put(c, m, s.secure)
	}
	if err != nil || m.command() == echoAndClose {
		return c.Close()
	}
	return c.Reader().Release()
}

// receive returns the next message, or nil if it chooses to be called again for the rest.
func (s *chaosServer) receive(d dice, c netpoll.Connection) (m chaosMessage, err error) {
	r := c.Reader()
	if s.framed {
		assert.GreaterOrEqual(s.t, r.Len(), netpoll.FrameSize(c), "a whole frame")
		return d.take(r, netpoll.FrameSize(c))
	}
	patient := d.oneIn(2)
	err = d.persist(true, c.SetReadDeadline, func() error {
		if !patient && r.Len() < chaosHeader {
			return nil
		}
		header, err := r.Peek(chaosHeader)
		if err == nil && (patient || r.Len() >= chaosMessage(header).size()) {
			m, err = d.take(r, chaosMessage(header).size())
		}
		return err
	})
	return m, err
}

type chaosEnding int

const (
	// In these nothing may be lost.
	endInOrder chaosEnding = iota
	endByHalfClose
	endAfterSending
	endByServer
	// In these the echo may stop anywhere, but must be right as far as it goes.
	endByServerAnyTime
	endByClientAnyTime
	endByResetAnyTime
	chaosEndings
)

// A chaosSession is one client's connection.
type chaosSession struct {
	dice
	id     int
	server *chaosServer
	tls    *tls.Config
	served *chaosProgress
	plan   string
}

func (s *chaosSession) run() error {
	ending, messages, ours := chaosEnding(s.Intn(int(chaosEndings))), s.size(5), s.oneIn(2)
	stream := s.script(ending, messages)
	s.plan = fmt.Sprintf("ending %d, %d messages, %d bytes, our client %v", ending, messages, len(stream), ours)
	c, socket, err := s.dial(ours && ending != endByResetAnyTime)
	if err != nil {
		return err
	}
	defer socket.Close()

	switch ending {
	case endByClientAnyTime:
		defer time.AfterFunc(s.delay(), func() { _ = c.Close() }).Stop()
	case endByResetAnyTime:
		if tcp, ok := socket.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		defer time.AfterFunc(s.delay(), func() { _ = socket.Close() }).Stop()
	}
	sender := newDice(s.Int63())
	sent := testkit.Go(func() error { return s.send(sender, c, stream, ending) })
	if ending == endAfterSending {
		return errors.Join(<-sent, s.awaitServed(messages))
	}

	err = s.receive(c, stream)
	if err == nil && (ending == endByHalfClose || ending == endByServer) {
		_ = c.SetReadDeadline(time.Now().Add(chaosHang))
		if n, end := c.Read(make([]byte, 1)); n > 0 || end != io.EOF {
			err = fmt.Errorf("after the last reply: %d bytes, %w", n, end)
		}
	}
	if err != nil {
		_ = socket.Close() // frees the sender
	}
	err = errors.Join(err, <-sent)
	if ending >= endByServerAnyTime && !errors.Is(err, errWrongEcho) && !errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

func (s *chaosSession) script(ending chaosEnding, messages int) (stream []byte) {
	fatal := s.Intn(messages)
	for i := 0; i < messages; i++ {
		command := echoIt
		switch {
		case ending == endAfterSending:
			command = swallowIt
		case ending == endByServer && i == messages-1:
			command = echoAndClose
		case ending == endByServerAnyTime && i == fatal:
			command = echoAndCloseElsewhere
		}
		stream = appendChaosMessage(stream, s.dice, s.id, i, command)
	}
	return stream
}

// dial returns a connection and what lies under its TLS, if that is in reach.
func (s *chaosSession) dial(ours bool) (c, socket net.Conn, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), chaosHang)
	defer cancel()
	network, address := s.server.Addr.Network(), s.server.Addr.String()
	if ours {
		opts := []netpoll.Option{netpoll.WithReadBufferLimit(kiB * s.size(10))}
		if s.tls != nil {
			opts = append(opts, netpoll.WithTLS(s.tls), netpoll.WithHandshakeTimeout(chaosHang))
		}
		c, err = netpoll.Dial(ctx, network, address, opts...)
		return c, c, err
	}
	if socket, err = new(net.Dialer).DialContext(ctx, network, address); err != nil || s.tls == nil {
		return socket, socket, err
	}
	secure := tls.Client(socket, s.tls)
	return secure, socket, secure.HandshakeContext(ctx)
}

func (s *chaosSession) send(d dice, c net.Conn, stream []byte, ending chaosEnding) error {
	for len(stream) > 0 {
		d.maybeStall()
		n := min(d.size(20), len(stream))
		if err := d.put(c, stream[:n], s.tls != nil); err != nil {
			return err
		}
		stream = stream[n:]
	}
	_ = c.SetWriteDeadline(time.Time{})
	switch ending {
	case endByHalfClose:
		return c.(interface{ CloseWrite() error }).CloseWrite()
	case endAfterSending:
		return c.Close()
	}
	return nil
}

var errWrongEcho = errors.New("the echo differs from what was sent")

func (s *chaosSession) receive(c net.Conn, want []byte) error {
	buf := make([]byte, min(len(want), 64*kiB))
	for len(want) > 0 {
		s.maybeStall()
		n := min(s.size(20), len(want))
		conn, ours := c.(netpoll.Connection)
		borrow := ours && s.oneIn(2)
		var got []byte
		err := s.persist(true, c.SetReadDeadline, func() (err error) {
			if borrow {
				got, err = s.take(conn.Reader(), n)
				return err
			}
			read, err := c.Read(buf[:min(n, len(buf))])
			if got = buf[:read]; read > 0 {
				return nil // crypto/tls can give EOF with the last bytes, and gives it again
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("with %d bytes to come: %w", len(want), err)
		}
		if !bytes.HasPrefix(want, got) {
			return errWrongEcho
		}
		want = want[len(got):]
		if borrow {
			_ = conn.Reader().Release()
		}
	}
	return nil
}

func (s *chaosSession) awaitServed(messages int) error {
	for start := time.Now(); s.served.Load() < int64(messages); time.Sleep(time.Millisecond) {
		if time.Since(start) > chaosHang {
			return fmt.Errorf("the server got only %d messages", s.served.Load())
		}
	}
	return nil
}
