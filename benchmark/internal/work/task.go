package work

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// A Task is what a handler does with a request before it replies.
type Task func(frame []byte) error

// Task returns the handler's task, which for a plain echo does nothing.
func (s Spec) Task() (Task, error) {
	switch {
	case s.Sleep > 0:
		return func([]byte) error { time.Sleep(s.Sleep); return nil }, nil
	case s.Burn > 0:
		return func([]byte) error { Burn(s.Burn); return nil }, nil
	case s.SlowConns > 0:
		return func(frame []byte) error {
			if len(frame) > s.Size {
				Burn(50_000_000)
			}
			return nil
		}, nil
	case s.Clone:
		return func(frame []byte) error { cloned.Store(&bytes.Clone(frame)[0]); return nil }, nil
	case s.Backend != "":
		return s.backendCall()
	}
	return func([]byte) error { return nil }, nil
}

// cloned makes the copy of a frame escape to the heap.
var cloned atomic.Pointer[byte]

// burnt keeps the compiler from dropping Burn's loop.
var burnt atomic.Uint64

// Burn computes. It counts steps and not time, so that a preempted handler still does all of its work.
func Burn(steps int) {
	x := uint64(1)
	for range steps {
		x = x*6364136223846793005 + x>>29
	}
	burnt.Store(x)
}

// backendCall passes each request to the backend over a pool of package net connections.
func (s Spec) backendCall() (Task, error) {
	pool := make(chan func([]byte) error, s.Conns)
	for range s.Conns {
		conn, err := net.Dial("tcp", s.Backend)
		if err != nil {
			return nil, err
		}
		pool <- Exchanger(conn, s.Size)
	}
	return func(frame []byte) error {
		exchange := <-pool
		err := exchange(frame)
		pool <- exchange
		return err
	}, nil
}

// Exchanger returns a function that sends a frame of the given size and checks its echo.
func Exchanger(conn io.ReadWriter, size int) func(frame []byte) error {
	reply := make([]byte, size)
	return func(frame []byte) error {
		if _, err := conn.Write(frame); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, reply); err != nil {
			return err
		}
		return Check(reply, frame)
	}
}

// Check returns ErrCorrupt unless got equals want.
func Check(got, want []byte) error {
	if !bytes.Equal(got, want) {
		return ErrCorrupt
	}
	return nil
}
