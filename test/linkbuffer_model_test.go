package test

import (
	"bytes"
	"fmt"
	"math/rand"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestLinkBufferMatchesModel(t *testing.T) {
	for seed := int64(0); seed < 100; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { runBufferScript(t, seededScript(seed, 3000)) })
	}
}

func FuzzLinkBuffer(f *testing.F) {
	for seed := int64(0); seed < 8; seed++ {
		f.Add(seededScript(seed, 200))
	}
	f.Fuzz(runBufferScript)
}

func seededScript(seed int64, n int) []byte {
	script := make([]byte, n)
	rand.New(rand.NewSource(seed)).Read(script)
	return script
}

// A modelledBuffer is a LinkBuffer beside the plain slices that it must behave like.
type modelledBuffer struct {
	*netpoll.LinkBuffer
	readable []byte
	pending  []pendingRun
	loans    []bufferLoan
}

// A pendingRun is a run of pending bytes. If it came from Malloc it is filled
// just before Flush, which proves that the memory stayed in place.
type pendingRun struct{ want, malloced []byte }

type bufferLoan struct{ want, got []byte }

func (m *modelledBuffer) pendingLen() (n int) {
	for _, run := range m.pending {
		n += len(run.want)
	}
	return n
}

// cut makes a run begin at a pending offset, and returns its index.
func (m *modelledBuffer) cut(offset int) int {
	for i, run := range m.pending {
		if offset < len(run.want) {
			at := min(offset, len(run.malloced))
			m.pending[i] = pendingRun{run.want[:offset], run.malloced[:at]}
			m.pending = slices.Insert(m.pending, i+1, pendingRun{run.want[offset:], run.malloced[at:]})
			return i + 1
		}
		offset -= len(run.want)
	}
	return len(m.pending)
}

// A bufferScript turns arbitrary bytes into calls on a few buffers.
type bufferScript struct {
	*testing.T
	script   []byte
	source   []byte // all input is cut from here, and none of it may change
	writable [2]*modelledBuffer
	children []*modelledBuffer
	owned    []bufferLoan // copies, which stay valid for good
}

var bufferScriptSource = testkit.Pattern(128 << 10)

func runBufferScript(t *testing.T, script []byte) {
	s := &bufferScript{T: t, script: script[:min(len(script), 4096)], source: bytes.Clone(bufferScriptSource)}
	s.writable = [2]*modelledBuffer{s.newBuffer(), s.newBuffer()}
	for len(s.script) > 0 {
		m := s.writable[s.pick(4)/3]
		switch kind := s.pick(8); {
		case kind < 4:
			s.write(m)
		case kind < 7 || len(s.children) == 0:
			s.read(m)
		default:
			m = s.children[s.pick(len(s.children))]
			s.read(m)
		}
		if m.Len() != len(m.readable) || m.MallocLen() != m.pendingLen() || m.IsEmpty() != (len(m.readable) == 0) {
			t.Fatalf("%d script bytes left: Len %d, want %d; MallocLen %d, want %d",
				len(s.script), m.Len(), len(m.readable), m.MallocLen(), m.pendingLen())
		}
	}
	for _, m := range s.writable {
		s.flush(m)
		s.close(m)
	}
	soilPool()
	for _, m := range s.children {
		s.close(m)
	}
	s.checkLoans(s.owned)
	testkit.SameBytes(t, bufferScriptSource, s.source)
}

func (s *bufferScript) pick(n int) (choice int) {
	for span := 1; span < n && len(s.script) > 0; span <<= 8 {
		choice = choice<<8 | int(s.script[0])
		s.script = s.script[1:]
	}
	return choice % n
}

// size favours small lengths and those next to a block's.
func (s *bufferScript) size() int {
	switch s.pick(8) {
	case 0, 1, 2:
		return s.pick(16)
	case 3, 4:
		return s.pick(3000)
	case 5, 6:
		return 1<<(10+s.pick(5)) - 1 + s.pick(3)
	}
	return s.pick(40_000)
}

func (s *bufferScript) input() []byte { return s.source[s.pick(1<<16):][:s.size()] }

func (s *bufferScript) newBuffer() *modelledBuffer {
	return &modelledBuffer{LinkBuffer: netpoll.NewLinkBuffer(s.size() * s.pick(2))}
}

func (s *bufferScript) write(m *modelledBuffer) {
	switch s.pick(16) {
	case 0, 1, 2:
		want := s.input()
		p, err := m.Malloc(len(want))
		require.NoError(s, err)
		require.Equal(s, [2]int{len(want), len(want)}, [2]int{len(p), cap(p)}, "len and cap of Malloc")
		m.pending = append(m.pending, pendingRun{want, p})
	case 3, 4:
		want := s.input()
		if len(want) > netpoll.BinaryInplaceThreshold {
			testkit.Pend(s, m, want)
		} else {
			reused := bytes.Clone(want)
			testkit.Pend(s, m, reused)
			clear(reused)
		}
		m.pending = append(m.pending, pendingRun{want: want})
	case 5:
		want := s.input()
		n, err := m.WriteString(string(want))
		require.NoError(s, err)
		require.Equal(s, len(want), n)
		m.pending = append(m.pending, pendingRun{want: want})
	case 6:
		want := s.source[s.pick(256):][:1]
		require.NoError(s, m.WriteByte(want[0]))
		m.pending = append(m.pending, pendingRun{want: want})
	case 7, 8:
		want, remain := s.input(), min(s.size(), m.pendingLen())
		require.NoError(s, m.WriteDirect(want, remain))
		at := m.cut(m.pendingLen() - remain)
		m.pending = slices.Insert(m.pending, at, pendingRun{want: want})
	case 9:
		keep := max(0, m.pendingLen()-s.size())
		require.NoError(s, m.MallocAck(keep))
		at := m.cut(keep)
		m.pending = m.pending[:at]
	case 10:
		s.append(s.writable[0], s.writable[1])
		s.writable[1] = s.newBuffer()
	case 11:
		if i := s.pick(8); i < len(s.writable) {
			s.close(s.writable[i])
			s.writable[i] = s.newBuffer()
		} else if len(s.children) > 0 {
			s.close(s.children[0])
			s.children = s.children[1:]
		}
	default:
		s.flush(m)
	}
}

func (s *bufferScript) flush(m *modelledBuffer) {
	for _, run := range m.pending {
		copy(run.malloced, run.want)
		m.readable = append(m.readable, run.want...)
	}
	m.pending = nil
	require.NoError(s, m.Flush())
}

func (s *bufferScript) append(to, from *modelledBuffer) {
	s.endLoans(from)
	require.NoError(s, to.Append(from.LinkBuffer))
	to.pending = append(append(to.pending, pendingRun{want: from.readable}), from.pending...)
	if len(from.readable) > 0 {
		s.flush(to) // those bytes have no pending offset for WriteDirect or MallocAck to name
	}
	from.readable, from.pending = nil, nil
	require.NoError(s, from.Close())
}

func (s *bufferScript) close(m *modelledBuffer) {
	testkit.SameBytes(s, m.readable, m.Bytes())
	s.endLoans(m)
	require.NoError(s, m.Close())
	m.readable, m.pending = nil, nil
}

func (s *bufferScript) read(m *modelledBuffer) {
	n := s.size()
	if s.pick(4) == 0 {
		n = len(m.readable) + s.pick(2)
	}
	// expect checks a call for n bytes, which either gives them all or fails and changes nothing.
	expect := func(got []byte, err error, consumes bool) bufferLoan {
		if n > len(m.readable) {
			require.Error(s, err)
			require.Empty(s, got)
			return bufferLoan{}
		}
		require.NoError(s, err)
		want := m.readable[:n]
		testkit.SameBytes(s, want, got)
		if consumes {
			m.readable = m.readable[n:]
		}
		_ = append(got, 0xEE) // must not reach a neighbour
		return bufferLoan{want, got}
	}

	switch s.pick(14) {
	case 0, 1:
		p, err := m.Next(n)
		m.loans = append(m.loans, expect(p, err, true))
	case 2, 3, 4:
		p, err := m.Peek(n)
		m.loans = append(m.loans, expect(p, err, false))
	case 5:
		if err := m.Skip(n); err != nil {
			expect(nil, err, true)
		} else {
			require.LessOrEqual(s, n, len(m.readable))
			m.readable = m.readable[n:]
		}
	case 6:
		delim := byte(s.pick(256))
		if n = bytes.IndexByte(m.readable, delim) + 1; n == 0 {
			n = len(m.readable) + 1
		}
		p, err := m.Until(delim)
		m.loans = append(m.loans, expect(p, err, true))
	case 7:
		p, err := m.ReadBinary(n)
		s.owned = append(s.owned, expect(p, err, true))
	case 8:
		text, err := m.ReadString(n)
		expect([]byte(text), err, true)
	case 9:
		b, err := m.ReadByte()
		n = 1
		expect([]byte{b}[:min(1, len(m.readable))], err, true)
	case 10, 11:
		s.endLoans(m)
		r, err := m.Slice(n)
		if err != nil {
			expect(nil, err, true)
			break
		}
		require.LessOrEqual(s, n, len(m.readable))
		s.children = append(s.children, &modelledBuffer{LinkBuffer: r.(*netpoll.LinkBuffer), readable: m.readable[:n]})
		m.readable = m.readable[n:]
	case 12:
		testkit.SameBytes(s, m.readable, bytes.Join(m.GetBytes(nil), nil))
	case 13:
		s.endLoans(m)
		require.NoError(s, m.Release())
	}
}

func (s *bufferScript) endLoans(m *modelledBuffer) {
	s.checkLoans(m.loans)
	m.loans = nil
}

func (s *bufferScript) checkLoans(loans []bufferLoan) {
	for _, loan := range loans {
		testkit.SameBytes(s, loan.want, loan.got)
	}
}
