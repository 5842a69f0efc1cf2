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

func (e *envelope) header(data []byte) mmsghdr {
	e.data.Base = unsafe.SliceData(data)
	e.data.SetLen(len(data))
	return mmsghdr{Msghdr: unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&e.peer)), Namelen: unix.SizeofSockaddrInet6, Iov: &e.data, Iovlen: 1,
	}}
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
		in.headers[i] = in.envelopes[i].header(in.slot(i))
	}
}

// Receive returns the datagrams that are waiting, valid until the next call.
func (in *Inbox) Receive(fd int) []Message {
	n, _ := transfer(unix.SYS_RECVMMSG, fd, in.headers[:]) // an error is about one datagram, and reported once
	for i := range in.messages[:n] {
		in.messages[i] = MessageFrom(rawAddr(&in.envelopes[i].peer).addrPort(), in.slot(i)[:in.headers[i].size])
	}
	return in.messages[:n]
}

// A sender passes a run of equal-sized datagrams for one peer through the
// network stack as one message, which the kernel or the card then cuts up.
type sender struct {
	headers   [sendBatch]mmsghdr
	envelopes [sendBatch]envelope
	cuts      [sendBatch]segmentOption
	runs      [sendBatch]int // the datagrams behind each header
	segments  bool           // whether the kernel has UDP_SEGMENT
}

type segmentOption struct {
	unix.Cmsghdr
	size uint16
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
		out.headers[n] = out.envelopes[n].header(first.Data[:run*len(first.Data)]) // they lie end to end
		if run > 1 {
			cut := &out.cuts[n]
			*cut = segmentOption{unix.Cmsghdr{Level: unix.IPPROTO_UDP, Type: unix.UDP_SEGMENT}, uint16(len(first.Data))}
			cut.SetLen(unix.CmsgLen(2))
			out.headers[n].Control = (*byte)(unsafe.Pointer(cut))
			out.headers[n].SetControllen(unix.CmsgSpace(2))
		}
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
	for n < min(len(messages), maxRun/size) && messages[n].Peer == first.Peer && len(messages[n].Data) == size {
		n++
	}
	return n
}
