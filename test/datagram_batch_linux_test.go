//go:build !netpoll_kqueue && !netpoll_portable

package test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestDatagramsDoNotAllocate(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector empties pools at random")
	}
	const volley = 4
	for _, option := range []netpoll.DatagramOption{{}, netpoll.WithSenderOrder()} {
		_, client := datagramPair(t, echoDatagram, option)
		buf := make([]byte, 128)
		assert.Zero(t, testing.AllocsPerRun(500, func() {
			for i := 0; i < volley; i++ {
				_, _ = client.Write(buf)
			}
			for i := 0; i < volley; i++ {
				if _, err := client.Read(buf); err != nil {
					t.Fatal(err)
				}
			}
		}))
	}
}

func TestRepliesGoSinglyWhereTheKernelWillNotSegment(t *testing.T) {
	testkit.CheckLeaks(t)
	loop, socket := netpoll.NewDatagramLoop(echoDatagram), listenUDP(t, loopbackIP)
	setUDPOption(t, socket, unix.SOL_SOCKET, unix.SO_NO_CHECK) // segmenting needs checksums
	client := dialUDP(t, loopbackIP, socket)
	const count = 8
	for i := 0; i < count; i++ {
		testkit.Send(t, client, "same size")
	}
	serveUDP(t, loop, socket)
	for i := 0; i < count; i++ {
		assert.Equal(t, "same size", nextDatagram(t, client))
	}
	awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: count, Sent: count})
}

func TestRefusedReplyIsCountedAndSparesItsBatch(t *testing.T) {
	testkit.CheckLeaks(t)
	loop, socket := netpoll.NewDatagramLoop(echoDatagram), listenUDP(t, net.IPv6loopback)
	setUDPOption(t, socket, unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG)
	client := dialUDP(t, net.IPv6loopback, socket)
	overMTU := string(make([]byte, 65527))
	for _, data := range []string{"before", overMTU, "after", "last"} {
		testkit.Send(t, client, data)
	}
	serveUDP(t, loop, socket)
	got := []string{nextDatagram(t, client), nextDatagram(t, client), nextDatagram(t, client)}
	assert.ElementsMatch(t, []string{"before", "after", "last"}, got)
	awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: 4, Sent: 3, Dropped: 1})
}
