package sys

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestZoneIsNamedWithoutListingTheInterfacesEachTime(t *testing.T) {
	links, err := net.Interfaces()
	require.NoError(t, err)
	zoned := func(index int) Addr {
		return addrOf(&unix.SockaddrInet6{Addr: [16]byte{0xfe, 0x80, 15: 1}, Port: 80, ZoneId: uint32(index)})
	}
	assert.Equal(t, "[fe80::1%"+links[0].Name+"]:80", zoned(links[0].Index).TCP().String())
	assert.Equal(t, "[fe80::1%999999]:80", zoned(999999).TCP().String())

	allocations := func(a Addr) float64 { return testing.AllocsPerRun(10, func() { _ = a.TCP() }) }
	assert.LessOrEqual(t, allocations(zoned(links[0].Index)), 2.0)
}
