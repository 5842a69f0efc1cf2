package listener

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// assertSameAddress compares every field but the port, and an IP's length too.
func assertSameAddress(t *testing.T, want, got net.Addr) {
	t.Helper()
	spell := func(addr net.Addr) string {
		if tcp, ok := addr.(*net.TCPAddr); ok {
			return fmt.Sprintf("%v %q", []byte(tcp.IP), tcp.Zone)
		}
		return fmt.Sprintf("%#v", addr)
	}
	assert.Equal(t, spell(want), spell(got))
}

func TestAcceptedAddressesAreSpelledAsByPackageNet(t *testing.T) {
	abstract := fmt.Sprint("@netpoll-test-", os.Getpid())
	for _, tc := range []struct{ network, listen, host, peer string }{
		{"tcp", "127.0.0.1:0", "127.0.0.1", ""},
		{"tcp4", ":0", "127.0.0.1", ""},
		{"tcp", ":0", "127.0.0.1", ""},
		{"tcp", ":0", "::1", ""},
		{"tcp6", "", "::1", ""},
		{"unix", "", "", ""},
		{"unix", abstract, "", abstract + "-peer"},
		{"unixpacket", "", "", ""},
	} {
		t.Run(fmt.Sprint(tc.network, " ", tc.host, tc.peer != ""), func(t *testing.T) {
			testkit.CheckLeaks(t)
			if tc.host == "::1" {
				testkit.Address(t, "tcp6") // skips without IPv6
			}
			if tc.listen == "" {
				tc.listen = testkit.Address(t, tc.network)
			}
			var dialer net.Dialer
			if tc.peer != "" {
				dialer.LocalAddr = &net.UnixAddr{Net: tc.network, Name: tc.peer}
			}
			dial := func(ln net.Listener) net.Conn {
				address := ln.Addr().String()
				if tc.host != "" {
					address = net.JoinHostPort(tc.host, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port))
				}
				c, err := dialer.Dial(tc.network, address)
				require.NoError(t, err)
				require.NoError(t, c.Close()) // frees its name
				return c
			}

			theirs, err := net.Listen(tc.network, tc.listen)
			require.NoError(t, err)
			dial(theirs)
			want := testkit.Accept(t, theirs)
			require.NoError(t, theirs.Close())

			for _, listen := range []func(string, string) (net.Listener, error){netpoll.Listen, net.Listen} {
				ln, err := listen(tc.network, tc.listen)
				require.NoError(t, err)
				eachAccepted(t, ln, func() net.Conn { return dial(ln) }, func(c netpoll.Connection) {
					assertSameAddress(t, want.LocalAddr(), c.LocalAddr())
					assertSameAddress(t, want.RemoteAddr(), c.RemoteAddr())
				})
				require.NoError(t, ln.Close())
			}
		})
	}
}

// Only a firewall rule could make the two differ, so this checks that the socket is asked.
func TestLocalAddrOnATransparentListenerIsNotTheListeners(t *testing.T) {
	testkit.CheckLeaks(t)
	ln := testkit.ListenNet(t, "tcp")
	testkit.OnSocket(t, ln, func(fd int) {
		if err := unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TRANSPARENT, 1); err != nil {
			t.Skipf("IP_TRANSPARENT needs a privilege: %v", err)
		}
	})
	eachAccepted(t, ln, func() net.Conn { return testkit.DialNet(t, ln.Addr()) }, func(c netpoll.Connection) {
		assert.NotSame(t, ln.Addr(), c.LocalAddr())
		assert.Equal(t, ln.Addr(), c.LocalAddr())
	})
}
