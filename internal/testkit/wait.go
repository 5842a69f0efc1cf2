package testkit

import (
	"context"
	"testing"
	"time"
)

const (
	// Hang bounds every wait. It only ends a test that would never finish, so it
	// allows for an emulator on a loaded machine.
	Hang = 20 * time.Second

	// Moment is how long a test watches for something that must not happen.
	Moment = 30 * time.Millisecond

	// Briefly is a timeout that a test means to run into.
	Briefly = 5 * time.Millisecond

	// HTTPReuseWait is how long net/http's client waits for its own writing
	// goroutine after a response, before it gives the connection up.
	HTTPReuseWait = 50 * time.Millisecond
)

// Go runs f on a new goroutine and delivers its result.
func Go[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// Await receives from ch. Call it on the test's own goroutine.
func Await[T any](tb testing.TB, ch <-chan T) (v T) {
	tb.Helper()
	hang := time.NewTimer(Hang)
	defer hang.Stop()
	select {
	case v = <-ch:
	case <-hang.C:
		tb.Fatalf("nothing happened for %v; goroutines:\n%s", Hang, Stacks())
	}
	return v
}

// Quiet fails the test if ch delivers within a Moment. A slow machine can hide
// a fault from it, but cannot make it fail.
func Quiet[T any](tb testing.TB, ch <-chan T, what string) {
	tb.Helper()
	select {
	case v := <-ch:
		tb.Fatalf("unexpected %s: %v", what, v)
	case <-time.After(Moment):
	}
}

// Eventually waits for a state that no event announces.
func Eventually(tb testing.TB, holds func() bool, what string) {
	tb.Helper()
	if !poll(holds) {
		tb.Fatalf("waited %v for: %s", Hang, what)
	}
}

func poll(holds func() bool) bool {
	deadline := time.Now().Add(Hang)
	for pause := 50 * time.Microsecond; !holds(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Gate returns a channel for callbacks to wait on, and a repeatable function that
// closes it. It opens by itself if the test ends or hangs first.
func Gate(tb testing.TB) (gate <-chan struct{}, open func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Hang)
	tb.Cleanup(cancel)
	return ctx.Done(), cancel
}

// IsOpen reports whether gate is open.
func IsOpen(gate <-chan struct{}) bool {
	select {
	case <-gate:
		return true
	default:
		return false
	}
}
