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

// settleRoom follows the handshakes. Linux acknowledges a connection's first 16 segments at once,
// and over loopback the sender pays for that, so a busy room gets that many messages out of the way.
func (l *Epoll) settleRoom() error {
	const quickAcks = 16
	l.exchanges, l.date = bursts(l.spec), 0
	time.Sleep(joining)
	single := bursts(work.Spec{Size: l.spec.Size})[0]
	for i := 0; i < quickAcks && l.spec.Conns > 0; i++ {
		if err := l.say(single); err != nil {
			return err
		}
	}
	return nil
}

// broadcast says at least one burst.
func (l *Epoll) broadcast(_, end time.Duration) error {
	for {
		if err := l.say(l.nextExchange()); err != nil || l.now() >= end {
			return err
		}
	}
}

// say has the first member send a burst, and waits until every member has heard it.
func (l *Epoll) say(burst exchange) error {
	now := l.now()
	for i := range l.conns {
		l.expect(&l.conns[i], burst.reply, now)
	}
	speaker := &l.conns[0]
	speaker.unsent = burst.request
	if err := l.send(speaker); err != nil {
		return err
	}
	return l.drain()
}
