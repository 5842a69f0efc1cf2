package testkit

import (
	"context"
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
)

// CheckedPair is a dialled TCP connection and its peer, with a leak check.
func CheckedPair(t *testing.T, opts ...netpoll.Option) (netpoll.Connection, net.Conn) {
	t.Helper()
	CheckLeaks(t)
	return Pair(t, "tcp", opts...)
}

// SendingPair returns a dialled connection whose peer is sending data.
func SendingPair(t *testing.T, data []byte, opts ...netpoll.Option) netpoll.Connection {
	t.Helper()
	c, peer := Pair(t, "tcp", opts...)
	WriteInBackground(peer, data)
	return c
}

// PairOn returns Pair for one network, for use in a table.
func PairOn(network string) func(t *testing.T) (netpoll.Connection, net.Conn) {
	return func(t *testing.T) (netpoll.Connection, net.Conn) { return Pair(t, network) }
}

// UnixgramPair returns two unixgram sockets that are connected to each other.
func UnixgramPair(t *testing.T) (netpoll.Connection, net.Conn) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems limit datagrams to a few KiB, or have none")
	}
	ours := &net.UnixAddr{Net: "unixgram", Name: Address(t, "unix")}
	theirs := &net.UnixAddr{Net: "unixgram", Name: Address(t, "unix")}
	peer, err := net.ListenUnixgram("unixgram", theirs)
	require.NoError(t, err)
	c, err := netpoll.DialUnix("unixgram", &netpoll.UnixAddr{UnixAddr: *ours}, &netpoll.UnixAddr{UnixAddr: *theirs})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = c.Close(), peer.Close() })
	require.NoError(t, peer.SetDeadline(time.Now().Add(Hang)))
	return c, addressedConn{peer, ours}
}

// An addressedConn writes to one address from a socket that is not connected.
type addressedConn struct {
	*net.UnixConn
	to net.Addr
}

func (c addressedConn) Write(p []byte) (int, error) { return c.WriteTo(p, c.to) }

// DescriptorOf returns the descriptor of one of our connections.
func DescriptorOf(c net.Conn) int { return c.(netpoll.Conn).Fd() }

// EachConnection runs test on every kind of connection, with package net at the other end.
func EachConnection(t *testing.T, test func(t *testing.T, c netpoll.Connection, peer net.Conn)) {
	t.Helper()
	EachNetwork(t, func(t *testing.T, network string) {
		t.Run("dialled", func(t *testing.T) {
			c, peer := Pair(t, network)
			test(t, c, peer)
		})
		t.Run("accepted", func(t *testing.T) {
			c, peer := AcceptedPair(t, network)
			test(t, c, peer)
		})
		t.Run("served", func(t *testing.T) {
			c, peer := ServedPair(t, Listen(t, network), nil)
			test(t, c, peer)
		})
	})
}

// ServedPair returns a connection that an EventLoop accepted, and its peer.
func ServedPair(t *testing.T, ln net.Listener, on netpoll.OnRequest, opts ...netpoll.Option) (netpoll.Connection, net.Conn) {
	t.Helper()
	prepared := make(chan netpoll.Connection, 1)
	server := ServeOn(t, ln, on, append(opts, netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
		prepared <- c
		return nil
	}))...)
	peer := DialNet(t, server.Addr)
	c := Await(t, prepared)
	t.Cleanup(func() { _ = c.Close() })
	return c, peer
}

// OnSocket calls f with the descriptor of a socket of ours or of package net's.
func OnSocket(t *testing.T, socket any, f func(fd int)) {
	t.Helper()
	if ours, ok := socket.(interface{ Fd() int }); ok {
		f(ours.Fd())
		return
	}
	raw, err := socket.(syscall.Conn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { f(int(fd)) }))
}
