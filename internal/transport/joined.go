package transport

import "github.com/netpoll/netpoll/internal/block"

// Joined is a [Layer] that reads a packet socket as a stream: it keeps the part of
// a message that a Recv has no room for, which the kernel would drop.
type Joined struct {
	Socket
	message *block.Block
	taken   int
}

// Recv implements [Layer].
func (j *Joined) Recv(p []byte) (int, error) {
	if j.message == nil {
		b, err := j.RecvMessage()
		if b == nil {
			return 0, err
		}
		j.message, j.taken = b, 0
	}
	n := copy(p, j.message.Bytes()[j.taken:])
	if j.taken += n; j.taken == j.message.Len {
		j.message.Release()
		j.message = nil
	}
	return n, nil
}
