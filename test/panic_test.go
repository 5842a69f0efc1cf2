package test

import (
	"context"
	"net"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	for _, where := range []string{"OnPrepare", "OnConnect", "Framer", "OnRequest", "OnDisconnect", "CloseCallback"} {
		where := where
		t.Run(where, func(t *testing.T) {
			testkit.CheckLeaks(t)
			logs := testkit.CaptureLogs(t)
			var armed atomic.Bool
			pass := func(callback string) {
				if callback == where && armed.Swap(false) {
					panic("tripped")
				}
			}
			closed := make(chan struct{}, 3)
			s := testkit.Serve(t,
				func(ctx context.Context, c netpoll.Connection) error {
					pass("OnRequest")
					return testkit.Echo(ctx, c)
				},
				netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
					_ = c.AddCloseCallback(func(netpoll.Connection) error { closed <- struct{}{}; return nil })
					_ = c.AddCloseCallback(func(netpoll.Connection) error { pass("CloseCallback"); return nil })
					pass("OnPrepare")
					return context.Background()
				}),
				netpoll.WithOnConnect(func(ctx context.Context, _ netpoll.Connection) context.Context {
					pass("OnConnect")
					return ctx
				}),
				netpoll.WithFramer(anyBytesFramer(func() { pass("Framer") })),
				netpoll.WithOnDisconnect(func(context.Context, netpoll.Connection) { pass("OnDisconnect") }))
			bystander := testkit.DialNet(t, s.Addr)
			testkit.RoundTrip(t, bystander, "before")

			armed.Store(true)
			victim := testkit.DialNet(t, s.Addr)
			if where == "OnDisconnect" || where == "CloseCallback" {
				testkit.CloseWrite(t, victim)
			} else {
				_, _ = victim.Write([]byte("x")) // it may be closed already
			}
			testkit.ExpectClosed(t, victim)
			testkit.Await(t, closed)
			logs.Await(t, "tripped")
			logs.Await(t, "panic_test.go")

			for _, c := range []net.Conn{bystander, testkit.DialNet(t, s.Addr)} {
				testkit.RoundTrip(t, c, "after")
			}
		})
	}
}

// anyBytesFramer calls itself, and takes whatever has arrived for a frame.
type anyBytesFramer func()

func (f anyBytesFramer) FrameSize(data []byte, _ int) (int, error) {
	f()
	return len(data), nil
}

func TestGoexitInOnPrepareClosesOnlyItsConnection(t *testing.T) {
	testkit.CheckLeaks(t)
	logs := testkit.CaptureLogs(t)
	var exited atomic.Bool
	s := testkit.Serve(t, testkit.Echo, netpoll.WithOnPrepare(func(netpoll.Connection) context.Context {
		if !exited.Swap(true) {
			runtime.Goexit()
		}
		return context.Background()
	}))
	testkit.ExpectClosed(t, testkit.DialNet(t, s.Addr))
	logs.Await(t, "runtime.Goexit")
	testkit.Quiet(t, s.Served, "end of Serve")
	testkit.RoundTrip(t, testkit.DialNet(t, s.Addr), "still serving")
}
