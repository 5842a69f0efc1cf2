package test

import (
	"context"
	"net"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func sendDatagrams(t *testing.T, client *net.UDPConn, all ...string) {
	t.Helper()
	for _, data := range all {
		testkit.Send(t, client, data)
	}
}

func expectDatagrams(t *testing.T, client *net.UDPConn, all ...string) {
	t.Helper()
	for _, want := range all {
		require.Equal(t, want, nextDatagram(t, client))
	}
}

// echoThenBlock echoes each datagram, and then waits for gate if that begins with '#'.
func echoThenBlock(gate <-chan struct{}) netpoll.OnDatagram {
	return func(ctx context.Context, d *netpoll.Datagram) {
		if echoDatagram(ctx, d); d.Data[0] == '#' {
			<-gate
		}
	}
}

func TestEachSendersDatagramsAndRepliesKeepTheirOrder(t *testing.T) {
	testkit.CheckLeaks(t)
	const senders, rounds, volley = 3, 30, 8
	socket := listenUDP(t, loopbackIP)
	var clients [senders]*net.UDPConn
	handled := map[uint16]*int{} // the race detector checks that a sender's calls do not overlap
	for i := range clients {
		clients[i] = dialUDP(t, loopbackIP, socket)
		handled[clients[i].LocalAddr().(*net.UDPAddr).AddrPort().Port()] = new(int)
	}
	serveUDP(t, netpoll.NewDatagramLoop(func(ctx context.Context, d *netpoll.Datagram) {
		count := handled[d.From.Port()]
		if *count%3 == 0 {
			runtime.Gosched() // a later datagram would now overtake this one, if it could
		}
		assert.Equal(t, strconv.Itoa(*count), string(d.Data))
		echoDatagram(ctx, d)
		*count++
	}, netpoll.WithSenderOrder()), socket)
	for first := 0; first < rounds*volley; first += volley {
		var numbers []string
		for n := first; n < first+volley; n++ {
			numbers = append(numbers, strconv.Itoa(n))
		}
		for _, client := range clients {
			sendDatagrams(t, client, numbers...)
		}
		for _, client := range clients {
			expectDatagrams(t, client, numbers...)
		}
	}
}

// The first datagrams wait in the socket before Serve begins, so they are read in one batch.
func TestBlockedHandlerHoldsUpOnlyItsSendersLaterDatagrams(t *testing.T) {
	testkit.CheckLeaks(t)
	gate, open := testkit.Gate(t)
	defer open()
	loop, socket := netpoll.NewDatagramLoop(echoThenBlock(gate), netpoll.WithSenderOrder()), listenUDP(t, loopbackIP)
	blocked, other := dialUDP(t, loopbackIP, socket), dialUDP(t, loopbackIP, socket)
	sendDatagrams(t, blocked, "1", "2", "#3", "4", "5")
	serveUDP(t, loop, socket)
	expectDatagrams(t, blocked, "1", "2", "#3")
	sendDatagrams(t, blocked, "6")
	datagramRoundTrip(t, other, []byte("other"))
	awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: 7, Sent: 4})

	stopped := testkit.Go(func() error { return loop.Shutdown(testkit.Context(t)) })
	testkit.Quiet(t, stopped, "end of Shutdown")
	open()
	require.NoError(t, testkit.Await(t, stopped))
	expectDatagrams(t, blocked, "4", "5", "6")
}

func TestBlockedSendersLeaveRoomForOthers(t *testing.T) {
	for name, limit := range map[string]netpoll.DatagramOption{
		"by count": netpoll.WithMaxDatagrams(16),
		"by bytes": netpoll.WithMaxDatagramBytes(16 * len("#")),
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			gate, open := testkit.Gate(t)
			defer open()
			loop, socket := netpoll.NewDatagramLoop(echoThenBlock(gate), netpoll.WithSenderOrder(), limit), listenUDP(t, loopbackIP)
			serveUDP(t, loop, socket)
			const flood = 20
			var want netpoll.DatagramStats
			for _, share := range []int64{8, 4, 2} {
				client := dialUDP(t, loopbackIP, socket)
				for i := 0; i < flood; i++ {
					testkit.Send(t, client, "#")
				}
				want = netpoll.DatagramStats{Received: want.Received + flood, Sent: want.Sent + 1, Dropped: want.Dropped + flood - share}
				awaitDatagramStats(t, loop, want)
			}
			datagramRoundTrip(t, dialUDP(t, loopbackIP, socket), []byte("x"))
			open()
			awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: want.Received + 1, Sent: 8 + 4 + 2 + 1, Dropped: want.Dropped})
		})
	}
}

// checkOrderSurvivesHandlers has handlers panic and exit while later datagrams wait for them.
func checkOrderSurvivesHandlers(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	gate, open := testkit.Gate(t)
	defer open()
	loop, client := datagramPair(t, func(ctx context.Context, d *netpoll.Datagram) {
		switch echoThenBlock(gate)(ctx, d); string(d.Data) {
		case "panic":
			panic("bad datagram")
		case "exit":
			runtime.Goexit()
		}
	}, netpoll.WithSenderOrder())
	all := []string{"#", "panic", "a", "exit", "b", "exit"}
	sendDatagrams(t, client, all...)
	awaitDatagramStats(t, loop, netpoll.DatagramStats{Received: int64(len(all)), Sent: 1})
	open()
	expectDatagrams(t, client, all...)
	logs.Await(t, "bad datagram")
}

func TestSenderOrderSurvivesAHandlerThatPanicsOrExits(t *testing.T) { checkOrderSurvivesHandlers(t) }

func TestSenderOrderHoldsWithARunner(t *testing.T) {
	testkit.Isolate(t, func() {
		var runs atomic.Int64
		require.NoError(t, netpoll.Configure(netpoll.Config{Runner: func(_ context.Context, f func()) {
			runs.Add(1)
			go f()
		}}))
		checkOrderSurvivesHandlers(t)
		assert.EqualValues(t, 3, runs.Load(), "one for the first datagram, and one after each handler that did not return")
	})
}
