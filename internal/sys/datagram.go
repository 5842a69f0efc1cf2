package sys

import "net/netip"

// MaxDatagram is the most that UDP carries over IPv6.
const MaxDatagram = 1<<16 - 1 - 8

// A Message is a datagram, and where it comes from or goes to.
type Message struct {
	Data []byte
	Peer netip.AddrPort

	// These are set only for a socket on the wildcard address.
	Destination netip.Addr // where a request was sent, which may be a group or a broadcast address
	Source      netip.Addr // where its reply is to come from; if not valid, the system picks
}

// MessageFrom gives an IPv4 peer its own form, which a dual-stack socket does not.
func MessageFrom(peer netip.AddrPort, data []byte) Message {
	return Message{Data: data, Peer: netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())}
}
