package transport

import (
	"io"

	"github.com/netpoll/netpoll/internal/block"
)

// A PacketStream is a [Layer] that reads a packet socket as a stream: it keeps the
// part of a message that a Recv has no room for, which the kernel would drop.
type PacketStream struct {
	Socket
	message *block.Block
	taken   int
	empties int // messages in a row
}

// maxEmpties ends a flood of empty messages, which a reader would otherwise ask for without end.
const maxEmpties = 16

// Recv implements [Layer].
func (s *PacketStream) Recv(p []byte) (int, error) {
	if s.message == nil {
		b, err := s.RecvMessage()
		if b == nil {
			return 0, err
		}
		if s.empties++; b.Len > 0 {
			s.empties = 0
		} else if s.empties > maxEmpties {
			b.Release()
			return 0, io.ErrNoProgress
		}
		s.message, s.taken = b, 0
	}
	n := copy(p, s.message.Bytes()[s.taken:])
	if s.taken += n; s.taken == s.message.Len {
		s.message.Release()
		s.message = nil
	}
	return n, nil
}
