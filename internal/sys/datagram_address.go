package sys

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"unsafe"
)

// A socket on the wildcard address would reply from whichever address the route
// picks, and a client that asked at another would drop the reply. So the system
// is asked for each request's destination, in a control message, and the reply
// carries that address back in a control message of its own.

const (
	// ReceiveControlSize leaves room for control messages that the socket's owner has asked for.
	ReceiveControlSize = 256
	// SendControlSize is room for a source address and a segment size.
	SendControlSize = 64
)

// An ipv4Info describes a system's control message for IPv4 addresses. Its type
// is also the option that asks for it.
type ipv4Info struct {
	kind, size           int
	destination, replyAt int // offsets; a reply's source goes at replyAt
}

// IPv6 has one layout everywhere: an address, and then an interface's index.
const (
	levelIPv4, levelIPv6 = 0, 41
	ipv6InfoSize         = 16 + 4
)

// A Wildcard reads the destinations of the datagrams that one socket receives.
type Wildcard struct {
	broadcasts []netip.Addr
}

// NewWildcard asks the system for the destinations of fd's datagrams. It returns
// nil if the system cannot give them.
func NewWildcard(fd uintptr) *Wildcard {
	// A socket may have either family or both, and refuses the option for one that it lacks.
	if v4, v6 := enable(fd, levelIPv4, ipv4.kind), enable(fd, levelIPv6, ipv6Option); !v4 && !v6 {
		return nil
	}
	w := &Wildcard{broadcasts: []netip.Addr{netip.AddrFrom4([4]byte{255, 255, 255, 255})}}
	if runtime.GOOS != "linux" { // Linux itself says which address to reply from
		networks, _ := net.InterfaceAddrs()
		w.broadcasts = append(w.broadcasts, broadcastsOf(networks)...)
	}
	return w
}

func broadcastsOf(networks []net.Addr) (all []netip.Addr) {
	for _, network := range networks {
		prefix, err := netip.ParsePrefix(network.String())
		if err != nil || !prefix.Addr().Is4() || prefix.Bits() > 30 { // smaller networks have none
			continue
		}
		ip := prefix.Addr().As4()
		for i, mask := range net.CIDRMask(prefix.Bits(), 32) {
			ip[i] |= ^mask
		}
		all = append(all, netip.AddrFrom4(ip))
	}
	return all
}

// Read sets m's Destination and Source from the control messages that came with it.
func (w *Wildcard) Read(m *Message, control []byte) {
	for len(control) >= controlLen(0) {
		h := (*controlHeader)(unsafe.Pointer(&control[0]))
		end := int(h.Len)
		if end < controlLen(0) || end > len(control) {
			break
		}
		switch data := control[controlLen(0):end]; {
		case h.Level == levelIPv4 && int(h.Type) == ipv4.kind && len(data) >= ipv4.size:
			m.Destination = netip.AddrFrom4([4]byte(data[ipv4.destination:]))
			m.Source = netip.AddrFrom4([4]byte(data[ipv4.replyAt:]))
		case h.Level == levelIPv6 && int(h.Type) == ipv6Kind && len(data) >= ipv6InfoSize:
			m.Destination = netip.AddrFrom16([16]byte(data)).Unmap()
			if m.Destination.Is6() && m.Destination.IsLinkLocalUnicast() {
				m.Destination = m.Destination.WithZone(strconv.Itoa(int(binary.NativeEndian.Uint32(data[16:]))))
			}
		}
		control = control[min(controlSpace(end-controlLen(0)), len(control)):]
	}
	if !m.Source.IsValid() || m.Source.IsUnspecified() {
		m.Source = m.Destination
	}
	if m.Source.IsMulticast() || slices.Contains(w.broadcasts, m.Source) { // nothing can be sent from these
		m.Source = netip.Addr{}
	}
}

// SetsSource reports whether m is to be sent with its Source. An empty one cannot
// be on the BSDs, where Go adds a byte to a message that has only control data.
func (m Message) SetsSource() bool {
	return m.Source.IsValid() && (len(m.Data) > 0 || runtime.GOOS == "linux" || runtime.GOOS == "windows")
}

// AppendSource appends the control message that sends a datagram from source, if
// that is valid. control must be aligned for a header, and have room.
func AppendSource(control []byte, source netip.Addr) []byte {
	var data []byte
	switch {
	case source.Is4():
		control, data = appendControl(control, levelIPv4, ipv4.kind, ipv4.size)
		*(*[4]byte)(data[ipv4.replyAt:]) = source.As4()
	case source.Is6():
		control, data = appendControl(control, levelIPv6, ipv6Kind, ipv6InfoSize)
		*(*[16]byte)(data) = source.As16()
		binary.NativeEndian.PutUint32(data[16:], zoneOf(source))
	}
	return control
}

// appendControl appends a control message, and returns its zeroed data to be filled in.
func appendControl(control []byte, level, kind, size int) (all, data []byte) {
	all = control[:len(control)+controlSpace(size)]
	message := all[len(control):]
	clear(message)
	h := (*controlHeader)(unsafe.Pointer(&message[0]))
	h.Level, h.Type = int32(level), int32(kind)
	h.SetLen(controlLen(size))
	return all, message[controlLen(0):controlLen(size)]
}

// SourceRefused reports whether a send may have failed because of its source: an
// address that has gone, or a broadcast address that was not known for one.
func SourceRefused(err error) bool {
	return slices.ContainsFunc(sourceErrors, func(target error) bool { return errors.Is(err, target) })
}

func zoneOf(ip netip.Addr) uint32 {
	if ip.Zone() == "" {
		return 0
	}
	zone, _ := strconv.Atoi(ip.Zone()) // this package gives zones by number
	return uint32(zone)
}
