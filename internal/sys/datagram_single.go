//go:build darwin || dragonfly || freebsd || netbsd || openbsd || (linux && netpoll_kqueue)

package sys

import "golang.org/x/sys/unix"

// SendsBatches is whether gathering datagrams in an Outbox saves calls.
const SendsBatches = false

//nolint:unused // only the batching calls keep state
type (
	receiver struct{}
	sender   struct{}
)

func (*Inbox) prepare()   {}
func (*Outbox) probe(int) {}

// Receive returns the datagrams that are waiting, valid until the next call.
func (in *Inbox) Receive(fd int) []Message {
	for i := range in.messages {
		n, controlSize, _, from, err := unix.Recvmsg(fd, in.slot(i), in.control(i), unix.MSG_DONTWAIT)
		if err != nil {
			return in.messages[:i]
		}
		in.fill(i, addrOf(from), n, controlSize)
	}
	return in.messages[:]
}

func (out *Outbox) send(fd int, messages []Message) (refused int) {
	for _, m := range messages {
		var to unix.Sockaddr
		if ip, port := m.Peer.Addr(), int(m.Peer.Port()); out.ipv6 {
			to = &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: zoneOf(ip)}
		} else {
			to = &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
		}
		_, err := Fault(CallSend, len(m.Data))
		if err == nil && m.SetsSource() {
			err = unix.Sendmsg(fd, m.Data, AppendSource(out.control(0), m.Source), to, unix.MSG_DONTWAIT)
		}
		if (err == nil && !m.SetsSource()) || SourceRefused(err) {
			err = unix.Sendto(fd, m.Data, unix.MSG_DONTWAIT, to)
		}
		if err != nil {
			refused++
		}
	}
	return refused
}
