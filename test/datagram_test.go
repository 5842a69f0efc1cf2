package test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func echoDatagram(_ context.Context, d *netpoll.Datagram) { _ = d.Reply(d.Data) }

// roomy raises a socket's buffers, which by default cannot hold the largest datagram on every system.
func roomy(t *testing.T, conn *net.UDPConn) *net.UDPConn {
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetReadBuffer(200<<10))
	require.NoError(t, conn.SetWriteBuffer(200<<10))
	return conn
}

func listenUDP(t *testing.T, ip net.IP) *net.UDPConn {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: ip})
	if err != nil && ip.To4() == nil {
		t.Skipf("this system has no IPv6: %v", err)
	}
	require.NoError(t, err)
	return roomy(t, conn)
}

func dialUDP(t *testing.T, ip net.IP, server *net.UDPConn) *net.UDPConn {
	conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: ip, Port: server.LocalAddr().(*net.UDPAddr).Port})
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Hang)))
	return roomy(t, conn)
}

func serveUDP(t *testing.T, loop *netpoll.DatagramLoop, socket *net.UDPConn) {
	served := testkit.Go(func() error { return loop.Serve(socket) })
	t.Cleanup(func() {
		assert.NoError(t, loop.Shutdown(testkit.Context(t)))
		assert.NoError(t, testkit.Await(t, served))
	})
}

var loopbackIP = net.IPv4(127, 0, 0, 1)

func datagramPair(t *testing.T, on netpoll.OnDatagram, opts ...netpoll.DatagramOption) (loop *netpoll.DatagramLoop, client *net.UDPConn) {
	testkit.CheckLeaks(t)
	loop, socket := netpoll.NewDatagramLoop(on, opts...), listenUDP(t, loopbackIP)
	serveUDP(t, loop, socket)
	return loop, dialUDP(t, loopbackIP, socket)
}

// sendDatagram can send an empty one, which Write does not on Windows with older versions of Go.
func sendDatagram(t *testing.T, client *net.UDPConn, data []byte) {
	t.Helper()
	_, _, err := client.WriteMsgUDP(data, nil, nil)
	require.NoError(t, err)
}

func nextDatagram(t *testing.T, client *net.UDPConn) string {
	t.Helper()
	buf := make([]byte, 1<<16)
	n, err := client.Read(buf)
	require.NoError(t, err)
	return string(buf[:n])
}

func datagramRoundTrip(t *testing.T, client *net.UDPConn, data []byte) {
	t.Helper()
	sendDatagram(t, client, data)
	testkit.SameBytes(t, data, []byte(nextDatagram(t, client)))
}

func awaitDatagramStats(t *testing.T, loop *netpoll.DatagramLoop, want netpoll.DatagramStats) {
	t.Helper()
	testkit.Eventually(t, func() bool { return loop.Stats() == want }, fmt.Sprintf("%+v", want))
}

func TestDatagramsOfEverySizeAndFamily(t *testing.T) {
	for _, tc := range []struct {
		name         string
		listen, dial net.IP
		largest      int
	}{
		{"IPv4", loopbackIP, loopbackIP, 65507},
		{"IPv6", net.IPv6loopback, net.IPv6loopback, 65527},
		{"IPv4 to a dual stack", nil, loopbackIP, 65507},
	} {
		t.Run(tc.name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			senders := make(chan netip.AddrPort, 1)
			loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) {
				senders <- d.From
				d.From = netip.AddrPort{}
				assert.ErrorIs(t, d.Reply(make([]byte, tc.largest+1)), netpoll.ErrMessageTooLarge)
				assert.NoError(t, d.Reply(d.Data))
				clear(d.Data)
			})
			socket := listenUDP(t, tc.listen)
			serveUDP(t, loop, socket)
			client := dialUDP(t, tc.dial, socket)
			for _, size := range []int{0, 1, 1500, tc.largest} {
				datagramRoundTrip(t, client, testkit.Pattern(size))
				assert.Equal(t, client.LocalAddr().String(), testkit.Await(t, senders).String())
			}
			awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: 4, Sent: 4})
		})
	}
}

// The datagrams wait in the socket before Serve begins, so they are read, and answered, in batches.
func TestBatchedDatagramsKeepTheirBoundariesAndPeers(t *testing.T) {
	for _, ip := range []net.IP{loopbackIP, net.IPv6loopback} {
		t.Run(ip.String(), func(t *testing.T) {
			testkit.CheckLeaks(t)
			const copies = 3 // enough to fill an outbox within one batch
			socket := listenUDP(t, ip)
			sent := map[*net.UDPConn][]string{}
			for id := 0; id < 3; id++ {
				client := dialUDP(t, ip, socket)
				for i, size := range []int{9, 9, 9, 8, 0, 0, 1232, 1232, 1233, 1233, 4000, 9, 9, 9} {
					data := testkit.Pattern(5000)[100*id+i:][:size]
					sendDatagram(t, client, data)
					for n := 0; n < copies; n++ {
						sent[client] = append(sent[client], string(data))
					}
				}
			}
			serveUDP(t, netpoll.NewDatagramLoop(func(ctx context.Context, d *netpoll.Datagram) {
				for n := 0; n < copies; n++ {
					echoDatagram(ctx, d)
				}
			}), socket)
			for client, want := range sent {
				var got []string
				for range want {
					got = append(got, nextDatagram(t, client))
				}
				assert.ElementsMatch(t, want, got)
			}
		})
	}
}

func TestBlockedDatagramHandlersDelayNothing(t *testing.T) {
	testkit.CheckLeaks(t)
	socket := listenUDP(t, loopbackIP)
	client := dialUDP(t, loopbackIP, socket)
	const count = 10
	for i := 0; i < count; i++ {
		testkit.Send(t, client, "answer, then block")
	}
	sendDatagram(t, client, nil) // the last of the batch never answers
	gate := make(chan struct{})
	defer close(gate)
	serveUDP(t, netpoll.NewDatagramLoop(func(ctx context.Context, d *netpoll.Datagram) {
		if len(d.Data) > 0 {
			echoDatagram(ctx, d)
		}
		<-gate
	}), socket)
	for i := 0; i < count; i++ {
		assert.Equal(t, "answer, then block", nextDatagram(t, client))
	}
	datagramRoundTrip(t, client, []byte("later"))
}

func TestDatagramQueueIsBounded(t *testing.T) {
	for _, tc := range []struct {
		name             string
		size, room, step int64
		option           netpoll.DatagramOption
	}{
		{"by count", 1, 4096, 32, netpoll.DatagramOption{}},
		{"by bytes", 32 << 10, 256, 2, netpoll.DatagramOption{}},
		{"by a count that is set", 1, 6, 2, netpoll.WithMaxDatagrams(6)},
		{"by bytes that are set", 100, 10, 2, netpoll.WithMaxDatagramBytes(1005)},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var handled atomic.Int64
			gate := make(chan struct{})
			loop, client := datagramPair(t, func(ctx context.Context, d *netpoll.Datagram) {
				if <-gate; string(d.Data) == "again" {
					echoDatagram(ctx, d)
				}
				handled.Add(1)
			}, tc.option)
			total := tc.room + tc.step
			func() {
				defer close(gate)
				for sent := int64(1); sent <= total; sent++ {
					testkit.Send(t, client, make([]byte, tc.size))
					if sent%tc.step == 0 { // so that the kernel drops none
						awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: sent, Dropped: max(sent-tc.room, 0)})
					}
				}
			}()
			testkit.Eventually(t, func() bool { return handled.Load() == tc.room }, "every queued datagram to be handled")
			testkit.Eventually(t, func() bool { // a handler's room is free only a moment after it has returned
				testkit.Send(t, client, "again")
				return handled.Load() > tc.room
			}, "room for another datagram")
			assert.Equal(t, "again", nextDatagram(t, client))
		})
	}
}

func TestDatagramHandlerMayPanicOrExit(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	_, client := datagramPair(t, func(ctx context.Context, d *netpoll.Datagram) {
		switch echoDatagram(ctx, d); string(d.Data) {
		case "panic":
			panic("bad datagram")
		case "exit":
			runtime.Goexit()
		}
	})
	for _, request := range []string{"panic", "exit", "fine"} {
		datagramRoundTrip(t, client, []byte(request))
	}
	logs.Await(t, "bad datagram")
}

func TestDatagramShutdownWaitsForReplies(t *testing.T) {
	testkit.CheckLeaks(t)
	begun, gate := make(chan struct{}), make(chan struct{})
	loop := netpoll.NewDatagramLoop(func(ctx context.Context, d *netpoll.Datagram) {
		close(begun)
		<-gate
		echoDatagram(ctx, d)
	})
	socket := listenUDP(t, loopbackIP)
	served := testkit.Go(func() error { return loop.Serve(socket) })
	client := dialUDP(t, loopbackIP, socket)
	testkit.Send(t, client, "in hand")
	testkit.Await(t, begun)

	ended, cancel := context.WithCancel(context.Background())
	cancel()
	assert.ErrorIs(t, loop.Shutdown(ended), context.Canceled)
	assert.NoError(t, testkit.Await(t, served))
	testkit.Send(t, client, "too late")
	close(gate)
	require.NoError(t, loop.Shutdown(testkit.Context(t)))
	assert.Equal(t, "in hand", nextDatagram(t, client))
	assert.ErrorIs(t, socket.Close(), net.ErrClosed)

	late := listenUDP(t, loopbackIP)
	assert.NoError(t, loop.Serve(late))
	assert.ErrorIs(t, late.Close(), net.ErrClosed)
}

func TestDatagramLoopServesSeveralSocketsThatStayWritable(t *testing.T) {
	testkit.CheckLeaks(t)
	loop := netpoll.NewDatagramLoop(echoDatagram)
	for i := 0; i < 2; i++ {
		socket := listenUDP(t, loopbackIP)
		serveUDP(t, loop, socket)
		client := dialUDP(t, loopbackIP, socket)
		datagramRoundTrip(t, client, []byte("ping"))
		_, err := socket.WriteTo([]byte("unasked"), client.LocalAddr())
		require.NoError(t, err)
		assert.Equal(t, "unasked", nextDatagram(t, client))
	}
}

func TestDatagramLoopRefusesWhatItCannotServe(t *testing.T) {
	testkit.CheckLeaks(t)
	loop, socket := netpoll.NewDatagramLoop(echoDatagram), listenUDP(t, loopbackIP)
	assert.Error(t, loop.Serve(nil))
	assert.ErrorIs(t, loop.Serve(dialUDP(t, loopbackIP, socket)), netpoll.ErrUnsupported)
	assert.Error(t, netpoll.NewDatagramLoop(nil).Serve(socket))
	assert.ErrorIs(t, loop.Serve(socket), net.ErrClosed)
	for name, option := range map[string]netpoll.DatagramOption{
		"WithMaxDatagrams":     netpoll.WithMaxDatagrams(0),
		"WithMaxDatagramBytes": netpoll.WithMaxDatagramBytes(-1),
	} {
		refused := listenUDP(t, loopbackIP)
		assert.ErrorContains(t, netpoll.NewDatagramLoop(echoDatagram, option).Serve(refused), name+" needs a positive value")
		assert.ErrorIs(t, refused.Close(), net.ErrClosed)
	}
	assert.NoError(t, loop.Shutdown(testkit.Context(t)))
}

func TestDatagramsGoToTheRunner(t *testing.T) {
	testkit.Isolate(t, func() {
		var runs atomic.Int64
		require.NoError(t, netpoll.Configure(netpoll.Config{Runner: func(_ context.Context, f func()) {
			runs.Add(1)
			go f()
		}}))
		_, client := datagramPair(t, echoDatagram)
		datagramRoundTrip(t, client, []byte("ping"))
		assert.EqualValues(t, 1, runs.Load())
	})
}
