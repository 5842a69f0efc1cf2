package load

import (
	"slices"
	"time"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

// The key and its answer are the sample in RFC 6455.
const (
	upgradeRequest = "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
	upgradeAccept = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
)

// joining is how long a server has, after its last handshake, to enter that member in the room.
const joining = 100 * time.Millisecond

// bursts returns what a member says, and what every member must then hear.
func bursts(spec work.Spec) []exchange {
	const binaryMessage = 2
	var all []exchange
	for i, volley := range spec.Volleys() {
		var burst exchange
		for payload := range slices.Chunk(volley, spec.Size) {
			burst.request = append(burst.request, work.WebSocketFrame(binaryMessage, payload, work.Noise(4, byte(i)))...)
			burst.reply = append(burst.reply, work.WebSocketFrame(binaryMessage, payload, nil)...)
		}
		all = append(all, burst)
	}
	return all
}

// broadcast has the first member say a burst, and the next one when all have heard it.
func (l *Epoll) broadcast(_, end time.Duration) error {
	for {
		burst, now := l.nextExchange(), l.now()
		for i := range l.conns {
			l.expect(&l.conns[i], burst.reply, now)
		}
		speaker := &l.conns[0]
		speaker.unsent = burst.request
		if err := l.send(speaker); err != nil {
			return err
		}
		if err := l.drain(); err != nil || l.now() >= end {
			return err
		}
	}
}
