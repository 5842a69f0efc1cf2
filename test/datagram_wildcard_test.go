package test

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// tellDestination answers with the address that the handler saw.
func tellDestination(_ context.Context, d *netpoll.Datagram) {
	to := d.To
	d.To = netip.AddrPort{} // which must not affect the reply
	_ = d.Reply([]byte(to.String()))
}

func openUDP(t *testing.T, network, ip string) *net.UDPConn {
	conn, err := net.ListenUDP(network, &net.UDPAddr{IP: net.ParseIP(ip)})
	if err != nil && network == "udp6" {
		t.Skipf("this system has no IPv6: %v", err)
	}
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Hang)))
	return roomy(t, conn)
}

func addressOn(socket *net.UDPConn, ip string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(socket.LocalAddr().(*net.UDPAddr).Port))
}

func askAt(t *testing.T, client *net.UDPConn, to netip.AddrPort) {
	t.Helper()
	_, err := client.WriteToUDPAddrPort([]byte("?"), to)
	require.NoError(t, err)
}

// nextAnswer returns what tellDestination said, and where that came from.
func nextAnswer(t *testing.T, client *net.UDPConn) (said, from string) {
	t.Helper()
	buf := make([]byte, 100)
	n, source, err := client.ReadFromUDPAddrPort(buf)
	require.NoError(t, err)
	return string(buf[:n]), source.String()
}

func TestReplyComesFromTheAddressAsked(t *testing.T) {
	several := []string{"127.0.0.1"}
	if runtime.GOOS == "linux" || runtime.GOOS == "windows" { // elsewhere loopback has one address
		several = append(several, "127.0.0.2", "127.0.0.3")
	}
	for _, tc := range []struct {
		name, network, listen, clientNetwork, client string
		asked                                        []string
	}{
		{"IPv4", "udp4", "", "udp4", "127.0.0.1", several},
		{"IPv4 to a dual stack", "udp", "", "udp4", "127.0.0.1", several},
		{"IPv6", "udp6", "", "udp6", "::1", []string{"::1"}},
		{"IPv6 to a dual stack", "udp", "", "udp6", "::1", []string{"::1"}},
		{"bound to one address", "udp", "127.0.0.1", "udp4", "127.0.0.1", several[:1]},
	} {
		t.Run(tc.name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			socket, client := openUDP(t, tc.network, tc.listen), openUDP(t, tc.clientNetwork, tc.client)
			// Replies of one size to one peer are sent together, but only if their source is the same.
			ask := func() (want []string) {
				for i := 0; i < 6*len(tc.asked); i++ {
					to := addressOn(socket, tc.asked[i/2%len(tc.asked)])
					askAt(t, client, to)
					want = append(want, to.String())
				}
				return want
			}
			expect := func(want []string) {
				var got []string
				for range want {
					said, from := nextAnswer(t, client)
					assert.Equal(t, said, from)
					got = append(got, from)
				}
				assert.ElementsMatch(t, want, got)
			}

			early := ask()
			serveUDP(t, netpoll.NewDatagramLoop(tellDestination), socket)
			if runtime.GOOS == "linux" {
				expect(early)
			} else { // which note a destination on arrival, and only if they have been asked to
				for range early {
					nextAnswer(t, client)
				}
			}
			expect(ask())
		})
	}
}

func TestBroadcastIsAnsweredFromTheHostsAddress(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can broadcast on loopback")
	}
	for _, network := range []string{"udp4", "udp"} {
		t.Run(network, func(t *testing.T) {
			testkit.CheckLeaks(t)
			socket, client := openUDP(t, network, ""), openUDP(t, "udp4", "127.0.0.1")
			everyone := addressOn(socket, "127.255.255.255")
			askAt(t, client, everyone) // these two arrive before the system is asked where to reply from
			askAt(t, client, everyone)
			serveUDP(t, netpoll.NewDatagramLoop(tellDestination), socket)
			for i := 0; i < 3; i++ {
				if i == 2 {
					askAt(t, client, everyone)
				}
				said, from := nextAnswer(t, client)
				assert.Equal(t, everyone.String(), said)
				assert.Equal(t, addressOn(socket, "127.0.0.1").String(), from)
			}
		})
	}
}
