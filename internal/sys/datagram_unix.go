//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	receiveBatch = 32
	sendBatch    = 64 // also the most that older kernels will cut one message into
)

// An Inbox has room for a batch of the largest datagrams. Most of it is never
// touched, and so never becomes resident.
type Inbox struct {
	receiver //nolint:unused // empty on the BSDs

	memory   []byte
	messages [receiveBatch]Message
	wildcard *Wildcard // nil unless destinations are wanted
	controls []byte
}

// slotSize is not a power of two, so that the slots do not compete for one cache set.
const slotSize = 1<<16 + 256

// Init must come first, and the Inbox must not move afterwards.
func (in *Inbox) Init(wildcard *Wildcard) {
	in.memory = make([]byte, receiveBatch*slotSize)
	if in.wildcard = wildcard; wildcard != nil {
		in.controls = make([]byte, receiveBatch*ReceiveControlSize)
	}
	in.prepare()
}

func (in *Inbox) slot(i int) []byte { return in.memory[i*slotSize:][:MaxDatagram] }

// control returns the room for a slot's control messages, if any are wanted.
func (in *Inbox) control(i int) []byte {
	if in.wildcard == nil {
		return nil
	}
	return in.controls[i*ReceiveControlSize:][:ReceiveControlSize]
}

// fill describes the datagram that a slot has received.
func (in *Inbox) fill(i int, peer Addr, size, controlSize int) {
	in.messages[i] = MessageFrom(peer.addrPort(), in.slot(i)[:size])
	if in.wildcard != nil {
		in.wildcard.Read(&in.messages[i], in.control(i)[:controlSize])
	}
}

// An Outbox gathers datagrams, end to end, to send them together.
type Outbox struct {
	sender //nolint:unused // empty on the BSDs

	ipv6     bool // the socket's family
	memory   []byte
	messages []Message
	controls []byte
}

// Init prepares the Outbox for a socket.
func (out *Outbox) Init(fd int) {
	local, _ := unix.Getsockname(fd)
	_, out.ipv6 = local.(*unix.SockaddrInet6)
	out.memory, out.messages = make([]byte, 0, MaxDatagram), make([]Message, 0, sendBatch)
	out.controls = make([]byte, sendBatch*SendControlSize)
	out.probe(fd)
}

// control returns empty room for the control messages of a batch's i'th send.
func (out *Outbox) control(i int) []byte { return out.controls[i*SendControlSize:][:0:SendControlSize] }

// Fits reports whether there is room for m. An empty Outbox has room for any datagram.
func (out *Outbox) Fits(m Message) bool {
	return len(out.messages) < sendBatch && len(out.memory)+len(m.Data) <= MaxDatagram
}

// Add copies m, which must fit.
func (out *Outbox) Add(m Message) {
	start := len(out.memory)
	out.memory = append(out.memory, m.Data...)
	out.messages = append(out.messages, Message{Data: out.memory[start:], Peer: m.Peer, Source: m.Source})
}

// Send empties the Outbox. A datagram that the kernel refuses is not tried again.
func (out *Outbox) Send(fd int) (tried, refused int) {
	tried, refused = len(out.messages), out.send(fd, out.messages)
	out.memory, out.messages = out.memory[:0], out.messages[:0]
	return tried, refused
}

// addrPort gives a zone by its number, which needs no look-up.
func (a Addr) addrPort() netip.AddrPort {
	ip := netip.AddrFrom16(a.ip)
	if a.zone != 0 {
		ip = ip.WithZone(strconv.Itoa(int(a.zone)))
	}
	return netip.AddrPortFrom(ip, a.port)
}
