package sys

import "net/netip"

// MaxDatagram is the most that UDP carries over IPv6.
const MaxDatagram = 1<<16 - 1 - 8

// A Message is a datagram, and where it comes from or goes to.
type Message struct {
	Data []byte
	Peer netip.AddrPort
}

// MessageFrom gives an IPv4 peer its own form, which a dual-stack socket does not.
func MessageFrom(peer netip.AddrPort, data []byte) Message {
	return Message{data, netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())}
}
