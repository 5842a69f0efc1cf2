//go:build !netpoll_kqueue

package sys

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SendsBatches is whether gathering datagrams in an Outbox saves calls.
const SendsBatches = true

// An mmsghdr is the kernel's structure of that name, which x/sys lacks.
type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// An envelope is what an mmsghdr points to.
type envelope struct {
	data unix.Iovec
	peer unix.RawSockaddrInet6 // or an IPv4 address in its first part
}

func (e *envelope) header(data, control []byte) mmsghdr {
	e.data.Base = unsafe.SliceData(data)
	e.data.SetLen(len(data))
	h := mmsghdr{Msghdr: unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&e.peer)), Namelen: unix.SizeofSockaddrInet6, Iov: &e.data, Iovlen: 1,
	}}
	if len(control) > 0 {
		h.Control = &control[0]
		h.SetControllen(len(control))
	}
	return h
}

func (e *envelope) address(to netip.AddrPort, ipv6 bool) {
	if ipv6 {
		e.peer = unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: to.Addr().As16(), Scope_id: zoneOf(to.Addr())}
	} else {
		*(*unix.RawSockaddrInet4)(unsafe.Pointer(&e.peer)) = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr().As4()}
	}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&e.peer.Port))[:], to.Port())
}

// transfer returns how many messages recvmmsg or sendmmsg moved.
func transfer(call uintptr, fd int, headers []mmsghdr) (int, error) {
	n, _, errno := syscall.RawSyscall6(call,
		uintptr(fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), unix.MSG_DONTWAIT, 0, 0)
	return result(n, errno)
}

type receiver struct {
	headers   [receiveBatch]mmsghdr
	envelopes [receiveBatch]envelope
}

// prepare is needed only once, as all of a socket's peers have addresses of one length.
func (in *Inbox) prepare() {
	for i := range in.headers {
		in.headers[i] = in.envelopes[i].header(in.slot(i), in.control(i))
	}
}

// Receive returns the datagrams that are waiting, valid until the next call.
func (in *Inbox) Receive(fd int) []Message {
	n, _ := transfer(unix.SYS_RECVMMSG, fd, in.headers[:]) // an error is about one datagram, and reported once
	for i := range in.messages[:n] {
		h := &in.headers[i]
		in.fill(i, rawAddr(&in.envelopes[i].peer), int(h.size), int(h.Controllen))
		h.SetControllen(len(in.control(i))) // which the kernel has lowered
	}
	return in.messages[:n]
}

// A sender passes a run of equal-sized datagrams between two addresses through the
// network stack as one message, which the kernel or the card then cuts up.
type sender struct {
	headers   [sendBatch]mmsghdr
	envelopes [sendBatch]envelope
	runs      [sendBatch]int // the datagrams behind each header
	segments  bool           // whether the kernel has UDP_SEGMENT
}

// maxSegment fits IPv6's smallest MTU: a segment cannot be fragmented.
const maxSegment = 1280 - 40 - 8

// probe is needed because a kernel before 4.18 would ignore the option, and send a run whole.
func (out *Outbox) probe(fd int) {
	_, err := unix.GetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT)
	out.segments = err == nil
}

func (out *Outbox) send(fd int, messages []Message) (refused int) {
	for segments := out.segments; len(messages) > 0; {
		var n int
		_, err := Fault(CallSend, len(messages[0].Data))
		if headers := out.pack(messages, segments); err == nil {
			n, err = transfer(unix.SYS_SENDMMSG, fd, headers)
		}
		switch {
		case err == nil: // if it stopped short, the next call gives the reason
		case out.runs[0] > 1 && (err == unix.EIO || err == unix.EINVAL || err == unix.EMSGSIZE):
			segments = false // the route or the peer rules it out, which says nothing of later ones
		case messages[0].Source.IsValid() && SourceRefused(err):
			for i := range messages[:out.runs[0]] {
				messages[i].Source = netip.Addr{}
			}
		default:
			n, refused = 1, refused+out.runs[0]
		}
		for _, run := range out.runs[:n] {
			messages = messages[run:]
		}
	}
	return refused
}

func (out *Outbox) pack(messages []Message, segments bool) []mmsghdr {
	n := 0
	for ; len(messages) > 0; n++ {
		first, run := messages[0], 1
		if segments {
			run = runLength(messages)
		}
		out.envelopes[n].address(first.Peer, out.ipv6)
		control := AppendSource(out.control(n), first.Source)
		if run > 1 {
			var size []byte
			control, size = appendControl(control, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2)
			binary.NativeEndian.PutUint16(size, uint16(len(first.Data)))
		}
		out.headers[n] = out.envelopes[n].header(first.Data[:run*len(first.Data)], control) // they lie end to end
		out.runs[n], messages = run, messages[run:]
	}
	return out.headers[:n]
}

func runLength(messages []Message) int {
	const maxRun = 60 << 10 // leaves room for any headers
	first, size, n := messages[0], len(messages[0].Data), 1
	if size == 0 || size > maxSegment {
		return 1
	}
	for ; n < min(len(messages), maxRun/size); n++ {
		if m := &messages[n]; m.Peer != first.Peer || m.Source != first.Source || len(m.Data) != size {
			break
		}
	}
	return n
}
