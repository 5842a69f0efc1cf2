//go:build unix

package process

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// pastStopDelay is longer than the pollers stay when nothing is open.
const pastStopDelay = 150 * time.Millisecond

// A footprint counts every goroutine and descriptor, pollers and pipes included.
type footprint struct{ goroutines, descriptors int }

func takeFootprint() (f footprint) {
	eachDescriptor(func(int, bool) { f.descriptors++ })
	f.goroutines = runtime.NumGoroutine()
	return f
}

// fromRest runs body in a process that has yet to use the library. awaitRest waits until it is as it was.
func fromRest(t *testing.T, body func(awaitRest func())) {
	t.Parallel()
	testkit.Isolate(t, func() {
		require.NoError(t, testkit.ListenNet(t, "tcp").Close()) // starts the runtime's own poller
		rest := takeFootprint()
		body(func() {
			testkit.Eventually(t, func() bool {
				now := takeFootprint()
				return now.goroutines <= rest.goroutines && now.descriptors == rest.descriptors
			}, "every goroutine and descriptor to go")
		})
	})
}

func TestEverythingStopsAfterUseAndStartsAgain(t *testing.T) {
	fromRest(t, func(awaitRest func()) {
		for round := int64(1); round <= 2; round++ {
			t.Run("use", func(t *testing.T) { // for its cleanups
				s := testkit.Serve(t, testkit.Echo, netpoll.WithMaxIdleTime(time.Hour))
				testkit.RoundTrip(t, testkit.Dial(t, s.Addr), "x")

				bare := testkit.Listen(t, "tcp")
				accepted := testkit.Go(func() error { _, err := bare.Accept(); return err })
				defer func() { assert.ErrorIs(t, testkit.Await(t, accepted), net.ErrClosed) }()
				defer bare.Close()

				echoDatagram(t)
			})
			awaitRest()
			stats := netpoll.ReadStats()
			assert.Equal(t, round, stats.Accepted)
			assert.Equal(t, 2*round, stats.BytesIn)
		}
	})
}

func echoDatagram(t *testing.T) {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) { _ = d.Reply(d.Data) })
	served := testkit.Go(func() error { return loop.Serve(socket) })
	testkit.RoundTrip(t, testkit.DialNet(t, socket.LocalAddr()), "x")
	require.NoError(t, loop.Shutdown(context.Background()))
	require.NoError(t, testkit.Await(t, served))
}

func TestFailedUseLeavesNothing(t *testing.T) {
	fromRest(t, func(awaitRest func()) {
		_, err := netpoll.NewFDConnection(-1)
		require.Error(t, err)
		awaitRest()
	})
}

func TestInitializeKeepsThePollersUntilTheyAreUsed(t *testing.T) {
	fromRest(t, func(awaitRest func()) {
		use := func(t *testing.T) { testkit.Dial(t, testkit.ListenNet(t, "tcp").Addr()) }
		t.Run("before", use) // so that they are about to stop
		netpoll.Initialize()
		time.Sleep(pastStopDelay)
		if !testkit.Portable {
			assert.Contains(t, testkit.Stacks(), "pollLoop")
		}
		t.Run("after", use)
		awaitRest()

		netpoll.Initialize()
		ln, _ := testkit.MemoryListener(t)
		loop, err := netpoll.NewEventLoop(testkit.Echo)
		require.NoError(t, err)
		require.NoError(t, ln.Close())
		require.NoError(t, loop.Serve(ln), "a use, though no client comes")
		awaitRest()
	})
}

func TestPollersStayWhileAnythingIsOpenOrServed(t *testing.T) {
	if testkit.Portable {
		t.Skip("there are no pollers")
	}
	for name, open := range map[string]func(*testing.T){
		"a connection":           func(t *testing.T) { testkit.Dial(t, testkit.ListenNet(t, "tcp").Addr()) },
		"our listener":           func(t *testing.T) { testkit.Serve(t, testkit.Echo) },
		"package net's listener": func(t *testing.T) { testkit.ServeOn(t, testkit.ListenNet(t, "tcp"), testkit.Echo) },
	} {
		open := open
		t.Run(name, func(t *testing.T) {
			fromRest(t, func(func()) {
				require.NoError(t, netpoll.SetNumLoops(3))
				open(t)
				time.Sleep(pastStopDelay)
				testkit.Eventually(t, func() bool { return strings.Count(testkit.Stacks(), "(*pollLoop).run(") == 3 }, "three pollers")
			})
		})
	}
}

// Clients come back at about the moment when the pollers stop, and each must be served.
func TestUseMayRaceWithStopping(t *testing.T) {
	fromRest(t, func(awaitRest func()) {
		ln := testkit.ListenNet(t, "tcp")
		go func() {
			for peer, err := ln.Accept(); err == nil; peer, err = ln.Accept() {
				_, _ = peer.Write([]byte("x"))
				_ = peer.Close()
			}
		}()
		for round := 0; round < 5; round++ {
			var clients sync.WaitGroup
			for i := 0; i < 4; i++ {
				clients.Add(1)
				go func(late time.Duration) {
					defer clients.Done()
					time.Sleep(100*time.Millisecond + late)
					c, err := netpoll.DialConnection("tcp", ln.Addr().String(), testkit.Hang)
					if assert.NoError(t, err) {
						_ = c.SetReadTimeout(testkit.Hang)
						_, err = c.Reader().Next(1)
						assert.NoError(t, errors.Join(err, c.Close()))
					}
				}(time.Duration(round-2+i) * 50 * time.Microsecond)
			}
			clients.Wait()
		}
		require.NoError(t, ln.Close())
		awaitRest()
	})
}
