//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/sys"
)

type socketKind uint8

const (
	tcpSocket      socketKind = iota
	datagramSocket            // an empty read is a message, and not the end
	otherSocket
	notSocket // a pipe or a terminal
)

// A netFD is the transport over a polled descriptor, and that descriptor's owner.
//
// Calls made with the connection's lock held cannot race with close, which holds
// it too. Every other call holds a reference, and whoever drops the last one
// closes the descriptor, so no call can land on a number that has been reused.
type netFD struct {
	addrs    atomic.Pointer[addresses] // remote is missing until someone asks
	peer     sys.Addr
	number   int32
	refs     atomic.Int32 // the flags below, and a count of the calls in progress
	kind     socketKind
	edge     bool
	borrowed bool // the descriptor is not ours to close
	watching readiness
	shut     atomic.Bool // FIN has been sent
}

const (
	fdClosed = 1 << iota
	fdDetached
	fdRef
)

func (f *netFD) init(fd int, kind socketKind, addrs *addresses) {
	f.number, f.kind, f.edge = int32(fd), kind, pollers.edgeTriggered.Load()
	f.addrs.Store(addrs)
}

func (f *netFD) acquire() bool {
	for {
		refs := f.refs.Load()
		if refs&fdClosed != 0 {
			return false
		}
		if f.refs.CompareAndSwap(refs, refs+fdRef) {
			return true
		}
	}
}

func (f *netFD) release() {
	if f.refs.Add(-fdRef) == fdClosed && !f.borrowed {
		sys.Close(int(f.number))
	}
}

// use runs call with the descriptor, unless it is closed.
func (f *netFD) use(call func(fd int) error) error {
	if !f.acquire() {
		return net.ErrClosed
	}
	defer f.release()
	return call(int(f.number))
}

func (f *netFD) withTCP(call func(fd int)) {
	if f.kind == tcpSocket && f.acquire() {
		defer f.release()
		call(int(f.number))
	}
}

func (f *netFD) close(reset bool) {
	if reset && !f.borrowed {
		f.withTCP(sys.ResetOnClose)
	}
	f.end(fdClosed)
}

func (f *netFD) detach(c *connection) error {
	if err := f.watch(c, 0); err != nil {
		return err
	}
	f.end(fdClosed | fdDetached)
	return nil
}

func (f *netFD) end(flags int32) {
	if !f.acquire() {
		return
	}
	if addrs := f.addrs.Load(); addrs.local == nil {
		f.addresses() // the last chance to ask the kernel
	}
	f.refs.Add(flags)
	f.release()
}

func (f *netFD) recv(p []byte) (int, error) {
	n, err := sys.Fault(sys.CallRecv, len(p))
	if err == nil && f.kind == notSocket {
		n, err = syscall.Read(int(f.number), p[:n])
	} else if err == nil {
		n, err = sys.Recv(int(f.number), p[:n])
	}
	switch {
	case err == unix.EINTR:
		return 0, nil
	case err == unix.EAGAIN:
		return 0, errWouldBlock
	case err != nil:
		return 0, os.NewSyscallError("read", err)
	case n == 0 && f.kind != datagramSocket:
		return 0, io.EOF
	case n < len(p) && !f.edge: // if that was not all, the poller says so again
		return n, errWouldBlock
	}
	return n, nil
}

const (
	// maxSend is the most that one call is given: darwin refuses 2 GiB.
	maxSend = 1 << 30
	// maxRawForeign is how much of a caller's memory, which may be a file mapping,
	// a raw call may send. It risks no more page faults than WriteBinary's copy does.
	maxRawForeign = BinaryInplaceThreshold
)

func (f *netFD) send(head *block.Block, offset int, more bool) (n int, err error) {
	if head == nil {
		return 0, nil
	}
	if !f.acquire() {
		return 0, net.ErrClosed
	}
	p := head.Bytes()[offset:]
	switch n, err = sys.Fault(sys.CallSend, min(len(p), maxSend)); {
	case err != nil:
	case f.kind == notSocket:
		n, err = syscall.Write(int(f.number), p[:n])
	case head.Next == nil || n < len(p):
		n, err = sys.Send(int(f.number), p[:n], more, head.Foreign && n > maxRawForeign)
	default:
		n, err = f.sendChain(head, offset, more)
	}
	f.release()
	switch err {
	case nil:
		return n, nil
	case unix.EINTR:
		return 0, nil
	case unix.ENOBUFS, unix.ENOMEM:
		return 0, errNoBuffers
	case unix.EAGAIN:
		return 0, errWouldBlock
	}
	return 0, os.NewSyscallError("write", err)
}

// sendChain is apart from send so that only chains pay for its large frame.
func (f *netFD) sendChain(b *block.Block, offset int, more bool) (int, error) {
	bufs := make([][]byte, 0, sys.MaxBuffers)
	total, foreign := 0, 0
	for ; b != nil && len(bufs) < cap(bufs) && total < maxSend; b, offset = b.Next, 0 {
		size := min(b.Len-offset, maxSend-total)
		bufs = append(bufs, b.Buf[offset:offset+size])
		if total += size; b.Foreign {
			foreign += size
		}
	}
	return sys.SendAll(int(f.number), bufs, more, foreign > maxRawForeign)
}

func (f *netFD) push() { _ = f.use(sys.Push) }

func (f *netFD) watch(c *connection, want readiness) error {
	if f.edge && want != 0 {
		want |= onEdge
	}
	if want == f.watching {
		return nil
	}
	err := c.reactor.poller.watch(int(f.number), c.token, f.watching, want)
	if err == nil || want == 0 { // closing the descriptor removes it too
		f.watching = want
	}
	return err
}

func (f *netFD) closeWrite() error {
	f.shut.Store(true)
	return f.use(func(fd int) error { return os.NewSyscallError("shutdown", unix.Shutdown(fd, unix.SHUT_WR)) })
}

func (f *netFD) undelivered(bool) undelivered {
	if f.kind != tcpSocket { // the peer has what was sent
		return undelivered{}
	}
	return unacknowledged(int(f.number), f.shut.Load())
}

func (f *netFD) fd() int {
	if f.refs.Load()&(fdClosed|fdDetached) == fdClosed {
		return -1
	}
	return int(f.number)
}

// addresses completes those of an accepted TCP socket on first use, since most
// are never asked for.
func (f *netFD) addresses() *addresses {
	addrs := f.addrs.Load()
	if addrs.remote != nil || f.peer == (sys.Addr{}) {
		return addrs
	}
	full := &addresses{local: addrs.local, remote: f.peer.TCP()}
	if full.local == nil {
		_ = f.use(func(fd int) error {
			full.local = sys.LocalAddr(fd).TCP()
			return nil
		})
	}
	f.addrs.CompareAndSwap(addrs, full) // fails if the descriptor was closed: see end
	return f.addrs.Load()
}

func (f *netFD) setKeepAlive(secs int) error {
	if f.kind != tcpSocket {
		return nil
	}
	return f.use(func(fd int) error { return os.NewSyscallError("setsockopt", sys.SetKeepAlive(fd, secs)) })
}
