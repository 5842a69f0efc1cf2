package load

import (
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

const size = 64

// serve answers the volleys of one connection, after passing each through change.
func serve(t *testing.T, spec work.Spec, change func(volley []byte) []byte) work.Spec {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		c, err := listener.Accept()
		if err != nil {
			return
		}
		defer c.Close()
		for volley := make([]byte, spec.Depth*spec.Size); err == nil; {
			if _, err = io.ReadFull(c, volley); err == nil {
				_, err = c.Write(change(volley))
			}
		}
	}()
	spec.Network, spec.Addr, spec.Conns = "tcp", listener.Addr().String(), 1
	return spec
}

func TestEveryReplyByteIsChecked(t *testing.T) {
	intact := func(v []byte) []byte { return v }
	flipLastBit := func(v []byte) []byte { v[len(v)-1] ^= 1; return v }
	swap := func(v []byte) []byte { return slices.Concat(v[size:], v[:size]) }
	var first []byte
	repeatFirst := func(v []byte) []byte {
		if first == nil {
			first = slices.Clone(v)
		}
		return first
	}
	ordered, unordered := work.Spec{Size: size, Depth: 2}, work.Spec{Size: size, Depth: 2, Unordered: true}
	large := work.Spec{Size: 8 << 20, Depth: 1}
	for name, tc := range map[string]struct {
		spec   work.Spec
		change func([]byte) []byte
		want   error
	}{
		"intact":                 {ordered, intact, nil},
		"one bit":                {ordered, flipLastBit, work.ErrCorrupt},
		"stale reply":            {ordered, repeatFirst, work.ErrCorrupt},
		"extra byte":             {ordered, func(v []byte) []byte { return append(v, 0) }, work.ErrCorrupt},
		"swapped":                {ordered, swap, work.ErrCorrupt},
		"any order, swapped":     {unordered, swap, nil},
		"any order, one bit":     {unordered, flipLastBit, work.ErrCorrupt},
		"any order, a duplicate": {unordered, func(v []byte) []byte { return slices.Repeat(v[:size], 2) }, work.ErrCorrupt},
		"large, intact":          {large, intact, nil},
		"large, one bit":         {large, flipLastBit, work.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			l, err := Connect(serve(t, tc.spec, tc.change))
			if err == nil {
				defer l.Close()
				_, err = l.Run(time.Millisecond)
			}
			require.ErrorIs(t, err, tc.want)
		})
	}
}

func TestPacedLoadKeepsItsSchedule(t *testing.T) {
	l, err := Connect(serve(t, work.Spec{Size: size, Depth: 1, Rate: 100}, func(v []byte) []byte { return v }))
	require.NoError(t, err)
	defer l.Close()
	// However late the requests go out, none is dropped from the schedule.
	result, err := l.Run(50 * time.Millisecond)
	require.NoError(t, err)
	require.Equal(t, 5, result.Requests)
}
