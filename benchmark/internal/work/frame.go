package work

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
)

// PrefixSize is the width of the big-endian length that starts a frame.
const PrefixSize = 4

// ErrCorrupt reports a reply that is not, byte for byte, the one expected.
var ErrCorrupt = errors.New("corrupt reply")

// FrameSize returns the whole size of the frame that starts with prefix.
func FrameSize(prefix []byte) int {
	return PrefixSize + int(binary.BigEndian.Uint32(prefix))
}

// WholeFrames returns how many leading bytes of data are complete frames.
func WholeFrames(data []byte) int {
	n := 0
	for len(data)-n >= PrefixSize && FrameSize(data[n:]) <= len(data)-n {
		n += FrameSize(data[n:])
	}
	return n
}

// Noise returns n random bytes, the same in every process for a given seed.
func Noise(n int, seed byte) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // never fails
	return p
}

// Volleys returns several different runs of Depth frames. Sending them in turn exposes a server
// that replies with stale bytes or with those of another connection. They are few enough to stay
// in cache. The byte after a frame's prefix is its position in the volley.
func (s Spec) Volleys() [][]byte {
	depth := max(s.Depth, 1)
	volleys := make([][]byte, min(max(256<<10/(depth*s.Size), 3), 61))
	for i := range volleys {
		volleys[i] = Noise(depth*s.Size, byte(i))
		for position := range depth {
			frame := volleys[i][position*s.Size:]
			binary.BigEndian.PutUint32(frame, uint32(s.Size-PrefixSize))
			frame[PrefixSize] = byte(position)
		}
	}
	return volleys
}
