package sys

import (
	"encoding/binary"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Loopback has no groups and no link-local address, so these control messages are made by hand.
func TestSourceFollowsFromTheDestination(t *testing.T) {
	w := Wildcard{broadcasts: broadcastsOf([]net.Addr{
		&net.IPNet{IP: net.IPv4(192, 0, 2, 7), Mask: net.CIDRMask(25, 32)},
		&net.IPNet{IP: net.IPv4(192, 0, 2, 201), Mask: net.CIDRMask(31, 32)},
		&net.IPNet{IP: net.ParseIP("2001:db8::1"), Mask: net.CIDRMask(16, 128)},
	})}
	for destination, canSend := range map[string]bool{
		"192.0.2.7": true, "192.0.2.201": true, "192.0.2.127": false, "224.0.0.251": false,
		"2001:db8::1": true, "fe80::1%3": true, "ff02::fb": false,
	} {
		ip := netip.MustParseAddr(destination)
		control, _ := appendControl(make([]byte, 0, ReceiveControlSize), levelIPv4, 99, 1) // somebody else's
		var data []byte
		if ip.Is4() {
			control, data = appendControl(control, levelIPv4, ipv4.kind, ipv4.size)
			copy(data[ipv4.destination:], ip.AsSlice())
		} else {
			control, data = appendControl(control, levelIPv6, ipv6Kind, ipv6InfoSize)
			binary.NativeEndian.PutUint32(data[copy(data, ip.AsSlice()):], 3)
		}

		var m, cutShort, echoed Message
		w.Read(&m, control)
		assert.Equal(t, ip, m.Destination)
		assert.Equal(t, canSend, m.Source == ip, destination)
		assert.Equal(t, canSend, m.Source.IsValid(), destination)

		w.Read(&echoed, AppendSource(make([]byte, 0, SendControlSize), m.Source))
		assert.Equal(t, m.Source, echoed.Source)

		w.Read(&cutShort, control[:controlSpace(1)+controlLen(2)])
		assert.Zero(t, cutShort)
	}
}
