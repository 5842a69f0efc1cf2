package memory

import (
	"errors"
	"fmt"
	"math/rand"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// A socketKind makes a connection and its peer.
type socketKind struct {
	pair     func(t *testing.T) (netpoll.Connection, net.Conn)
	packets  bool
	overhead int // what crypto/tls keeps at both ends
}

func securedPair(t *testing.T) (netpoll.Connection, net.Conn) {
	server, client := testkit.TLSConfigs(t)
	c, peer, _ := testkit.TLSPair(t, server, client)
	return c, peer
}

func TestMemoryIsInProportionToBytesHeld(t *testing.T) {
	for name, kind := range map[string]socketKind{
		"tcp":        {pair: func(t *testing.T) (netpoll.Connection, net.Conn) { return testkit.AcceptedPair(t, "tcp") }},
		"unix":       {pair: testkit.PairOn("unix")},
		"unixpacket": {pair: testkit.PairOn("unixpacket"), packets: true},
		"unixgram":   {pair: testkit.UnixgramPair, packets: true},
		"tls":        {pair: securedPair, overhead: 192 * kiB},
	} {
		kind := kind
		t.Run(name, func(t *testing.T) {
			if kind.packets && runtime.GOOS != "linux" {
				t.Skip("other systems limit packets to a few KiB, or have none")
			}
			testkit.InOwnProcess(t, func() {
				seed := int64(1)
				if os.Getenv("NETPOLL_SOAK") != "" {
					seed = time.Now().UnixNano()
				}
				runMemoryScript(t, kind, seed)
			})
		})
	}
}

const (
	scriptedConns = 4 // each takes the same steps, so that its waste stands out from the noise
	largestStep   = 2 * miB
	largestPacket = 100 * kiB
)

// A memoryScript drives a connection at random, and knows how many bytes it holds.
// Both directions carry source over and over.
type memoryScript struct {
	*testing.T
	socketKind
	dice    *rand.Rand
	c       netpoll.Connection
	peer    net.Conn
	source  []byte // a pattern, twice
	scratch []byte

	arrived, consumed    int
	slices               []netpoll.Reader
	written, sent, taken int // by the Writer, by the transport and by the peer
}

func runMemoryScript(t *testing.T, kind socketKind, seed int64) {
	source := testkit.Pattern(2 * largestStep)
	source = append(source, source...)
	scratch := make([]byte, largestPacket)
	var scripts [scriptedConns]memoryScript
	for i := range scripts {
		scripts[i] = memoryScript{T: t, socketKind: kind, dice: rand.New(rand.NewSource(seed)), source: source, scratch: scratch}
		scripts[i].c, scripts[i].peer = kind.pair(t)
	}
	heap := newScale(t)
	for step := 0; step < 60; step++ {
		held := 0
		for i := range scripts {
			s := &scripts[i]
			require.NoError(t, s.peer.SetDeadline(time.Now().Add(testkit.Hang)))
			if step%2 == 0 {
				s.stepInput()
			} else {
				s.stepOutput()
			}
			held += s.held()
		}
		heap.checkBelow(heldFactor*held+scriptedConns*kind.overhead, fmt.Sprintf("seed %d, step %d, %d bytes held", seed, step, held))
	}
	runtime.KeepAlive(&scripts)
}

func (s *memoryScript) held() int {
	n := s.arrived - s.consumed + s.written - s.sent
	for _, slice := range s.slices {
		n += slice.Len()
	}
	return n
}

func (s *memoryScript) at(position, n int) []byte { return s.source[position%(len(s.source)/2):][:n] }

// size is as likely to be small as large.
func (s *memoryScript) size(most int) int {
	return 1 + s.dice.Intn(max(most>>s.dice.Intn(4)>>(8*s.dice.Intn(3)), 1))
}

func (s *memoryScript) stepInput() {
	r := s.c.Reader()
	s.receive(s.size(largestStep))
	if s.dice.Intn(2) == 0 {
		s.slice(min(r.Len(), 1+s.dice.Intn(100)))
	}
	n := max(r.Len()-s.dice.Intn(3)*s.dice.Intn(50), 0) // a few bytes stay, or none
	want := s.at(s.consumed, n)
	switch s.consumed += n; s.dice.Intn(3) {
	case 0:
		testkit.ExpectNext(s, r, want)
	case 1:
		require.NoError(s, r.Skip(n))
	default:
		got, err := r.ReadBinary(n)
		require.NoError(s, err)
		testkit.SameBytes(s, want, got)
	}
	require.NoError(s, r.Release())

	if s.dice.Intn(2) == 0 { // a large message begins, and goes no further
		s.receive(s.size(20 * kiB))
		require.NoError(s, s.c.SetReadTimeout(time.Microsecond))
		require.ErrorIs(s, r.Skip(largestStep), netpoll.ErrReadTimeout)
		require.NoError(s, s.c.SetReadTimeout(0))
	}
}

// receive waits for n more bytes without taking a loan of them.
func (s *memoryScript) receive(n int) {
	data := s.at(s.arrived, n)
	s.arrived += n
	sent := testkit.Go(func() (err error) {
		for rest := data; len(rest) > 0 && err == nil; {
			n := len(rest)
			if s.packets {
				n = min(n, largestPacket)
			}
			_, err = s.peer.Write(rest[:n])
			rest = rest[n:]
		}
		return err
	})
	if unread := s.arrived - s.consumed; n > 20*kiB {
		got, err := s.c.Reader().Peek(unread)
		require.NoError(s, err)
		testkit.SameBytes(s, s.at(s.consumed, unread), got)
	} else {
		testkit.AwaitLen(s.T, s.c, unread)
	}
	require.NoError(s, testkit.Await(s, sent))
}

func (s *memoryScript) slice(n int) {
	slice, err := s.c.Reader().Slice(n)
	require.NoError(s, err)
	testkit.SameBytes(s, s.at(s.consumed, n), slice.(*netpoll.LinkBuffer).Bytes())
	s.consumed, s.slices = s.consumed+n, append(s.slices, slice)
}

func (s *memoryScript) stepOutput() {
	w, most := s.c.Writer(), largestStep
	if s.packets {
		most = largestPacket / 2 // as a Flush is one packet
	}
	if s.dice.Intn(2) == 0 {
		s.malloc(w, s.size(most))
		s.flushUntil(s.written - s.size(most))
		return
	}
	for i := 0; i < 8; i++ {
		switch s.malloc(w, 4); s.dice.Intn(3) {
		case 0:
			n := s.size(8 * kiB)
			testkit.Pend(s, w, s.at(s.written, n))
			s.written += n
		case 1:
			require.NoError(s, w.WriteDirect(s.at(s.written, 1), 0))
			s.written++
		default:
			b := netpoll.NewLinkBuffer()
			s.malloc(b, s.size(100))
			require.NoError(s, w.Append(b))
		}
	}
	if s.packets || s.dice.Intn(2) == 0 {
		s.flushUntil(s.written)
	}
}

func (s *memoryScript) malloc(w netpoll.Writer, n int) {
	p, err := w.Malloc(n)
	require.NoError(s, err)
	s.written += copy(p, s.at(s.written, n))
}

// flushUntil has Flush time out again and again, while the peer reads, until the
// output up to position has left the connection.
func (s *memoryScript) flushUntil(position int) {
	require.NoError(s, s.c.SetWriteTimeout(time.Microsecond))
	if s.packets { // which are sent whole
		position = s.written
	}
	for more := true; more; more = s.sent < position {
		before := netpoll.ReadStats().BytesOut
		if err := s.c.Writer().Flush(); !errors.Is(err, netpoll.ErrWriteTimeout) {
			require.NoError(s, err)
		}
		s.sent += int(netpoll.ReadStats().BytesOut - before)
		s.take()
	}
	// TLS and the portable backend count bytes as sent once they have copied them,
	// and keep that copy for as long as the kernel has no room for it.
	for s.taken < s.sent {
		s.take()
	}
}

// take has the peer read once, if anything is on its way there.
func (s *memoryScript) take() {
	if s.taken < s.sent {
		n, err := s.peer.Read(s.scratch)
		require.NoError(s, err)
		testkit.SameBytes(s, s.at(s.taken, n), s.scratch[:n])
		s.taken += n
	}
}
