package sched

import (
	"errors"
	"os"
	"runtime"
	"syscall"
)

// A bell is a way to yield that has the runtime look for ready sockets. It does
// that only on a P with nothing to run, which after runtime.Gosched is never the
// case: package net and the other reactors would wait 10 ms for a flooded one.
// So the bell makes a pipe readable, and parks until the runtime finds that it is.
type bell struct {
	in, out *os.File
	raw     syscall.RawConn
	rung    bool
	token   [1]byte
	step    func(uintptr) bool // made once, so that ringing allocates nothing
}

func newBell() (b *bell, err error) {
	b = new(bell)
	if b.in, b.out, err = os.Pipe(); err != nil {
		return nil, err
	}
	if b.raw, err = b.in.SyscallConn(); err != nil {
		return nil, errors.Join(err, b.in.Close(), b.out.Close())
	}
	// RawConn.Read calls this, parks if it returns false, and then calls it again.
	b.step = func(uintptr) bool {
		if b.rung {
			return true
		}
		_, err := b.out.Write(b.token[:])
		b.rung = err == nil
		return !b.rung
	}
	return b, nil
}

func (b *bell) ring() {
	if err := b.raw.Read(b.step); err != nil || !b.rung {
		runtime.Gosched()
	}
	if b.rung {
		_, err := b.in.Read(b.token[:])
		b.rung = err != nil
	}
}
