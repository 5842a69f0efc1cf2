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
	"github.com/netpoll/netpoll/internal/transport"
)

type socketKind uint8

const (
	tcpSocket socketKind = iota
	streamSocket
	seqPacketSocket
	datagramSocket // an empty read is a message, and not the end
	notSocket      // a pipe or a terminal
)

func kindOf(network string) socketKind {
	switch network {
	case "unix":
		return streamSocket
	case "unixpacket":
		return seqPacketSocket
	case "unixgram", "udp":
		return datagramSocket
	}
	return tcpSocket
}

// A netFD is the [transport.Socket] over a polled descriptor, and that descriptor's owner.
//
// The serial calls do not touch the descriptor after Close. Every other call holds a reference, and
// whoever drops the last one closes the descriptor, so no call can land on a
// number that has been reused.
type netFD struct {
	addrs    atomic.Pointer[transport.Addresses] // Remote is missing until someone asks
	number   int32
	refs     atomic.Int32 // the flags below, and a count of the calls in progress
	peer     sys.Endpoint
	kind     socketKind
	edge     bool
	borrowed bool // the descriptor is not ours to close
	watching readiness
}

const (
	fdClosed = 1 << iota
	fdDetached
	fdShut // FIN has been sent
	fdRef
)

// newPolled returns a connection that owns fd, and is yet to be initialised.
func newPolled(fd int, kind socketKind, addrs *transport.Addresses) (*connection, *netFD) {
	both := new(struct { // one allocation, and fewer cache misses
		conn   connection
		socket netFD
	})
	c, f := &both.conn, &both.socket
	f.number, f.kind, f.edge = int32(fd), kind, pollers.edgeTriggered.Load()
	f.addrs.Store(addrs)
	switch c.socket = f; kind {
	case tcpSocket:
		if c.traits = splices; sys.CanCork {
			c.traits |= corks
		}
	case streamSocket:
		c.traits = splices
	case datagramSocket, seqPacketSocket:
		c.traits = packets
	}
	return c, f
}

func (f *netFD) ref() bool {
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

func (f *netFD) unref() {
	if f.refs.Add(-fdRef)&^fdShut == fdClosed && !f.borrowed {
		sys.Close(int(f.number))
	}
}

// use runs call with the descriptor, unless it is closed.
func (f *netFD) use(call func(fd int) error) error {
	if !f.ref() {
		return net.ErrClosed
	}
	defer f.unref()
	return call(int(f.number))
}

func (f *netFD) edgeTriggered() bool { return f.edge }

func (f *netFD) WithTCP(call func(fd int)) {
	if f.kind == tcpSocket && f.ref() {
		defer f.unref()
		call(int(f.number))
	}
}

func (f *netFD) Control(call func(fd uintptr)) error {
	return f.use(func(fd int) error {
		call(uintptr(fd))
		return nil
	})
}

func (f *netFD) Reset() error {
	return f.use(func(fd int) error {
		switch {
		case f.borrowed:
		case f.kind == tcpSocket:
			f.keepAddresses()
			return sys.Reset(fd)
		default:
			sys.HangUp(fd)
		}
		return transport.ErrNoReset
	})
}

func (f *netFD) Close(reset bool) {
	if reset && !f.borrowed {
		f.WithTCP(sys.ResetOnClose)
	}
	f.end(fdClosed)
}

func (f *netFD) Detach() error {
	f.end(fdClosed | fdDetached)
	return nil
}

func (f *netFD) end(flags int32) {
	if !f.ref() {
		return
	}
	f.keepAddresses()
	f.mark(flags)
	f.unref()
}

// keepAddresses takes the last chance to ask the kernel.
func (f *netFD) keepAddresses() {
	if f.addrs.Load().Local == nil {
		f.Addresses()
	}
}

func (f *netFD) mark(flags int32) {
	for refs := f.refs.Load(); !f.refs.CompareAndSwap(refs, refs|flags); {
		refs = f.refs.Load()
	}
}

func (f *netFD) Recv(p []byte) (int, error) {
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
		return 0, transport.ErrWouldBlock
	case err != nil:
		return 0, os.NewSyscallError("read", err)
	case n == 0 && f.kind != datagramSocket:
		return 0, io.EOF
	case n < len(p) && !f.edge: // if that was not all, the poller says so again
		return n, transport.ErrWouldBlock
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

func (f *netFD) Send(head *block.Block, offset int, cork bool) (n int, err error) {
	if head == nil {
		return 0, nil
	}
	if !f.ref() {
		return 0, net.ErrClosed
	}
	p := head.Bytes()[offset:]
	switch n, err = sys.Fault(sys.CallSend, min(len(p), maxSend)); {
	case err != nil:
	case f.kind == notSocket:
		n, err = syscall.Write(int(f.number), p[:n])
	case head.Next == nil || n < len(p):
		n, err = sys.Send(int(f.number), p[:n], cork, head.Foreign && n > maxRawForeign)
	default:
		n, err = f.sendChain(head, offset, cork)
	}
	f.unref()
	switch err {
	case nil:
		return n, nil
	case unix.EINTR:
		return 0, nil
	case unix.ENOBUFS, unix.ENOMEM:
		return 0, transport.ErrNoBuffers
	case unix.EAGAIN:
		return 0, transport.ErrWouldBlock
	}
	return 0, os.NewSyscallError("write", err)
}

// sendChain is apart from Send so that only chains pay for its large frame.
func (f *netFD) sendChain(b *block.Block, offset int, cork bool) (int, error) {
	bufs := make([][]byte, 0, sys.MaxBuffers)
	total, foreign := 0, 0
	for ; b != nil && len(bufs) < cap(bufs) && total < maxSend; b, offset = b.Next, 0 {
		size := min(b.Len-offset, maxSend-total)
		bufs = append(bufs, b.Buf[offset:offset+size])
		if total += size; b.Foreign {
			foreign += size
		}
	}
	return sys.SendAll(int(f.number), bufs, cork, foreign > maxRawForeign)
}

func (f *netFD) Uncork() { _ = f.use(sys.Uncork) }

func (f *netFD) Watch(owner transport.Owner, want readiness) error {
	if f.edge && want != 0 {
		want |= onEdge
	}
	if want == f.watching {
		return nil
	}
	err := owner.Register(int(f.number), f.watching, want)
	if err == nil || want == 0 { // closing the descriptor removes it too
		f.watching = want
	}
	return err
}

func (f *netFD) CloseWrite() error {
	f.mark(fdShut)
	return f.use(func(fd int) error { return os.NewSyscallError("shutdown", unix.Shutdown(fd, unix.SHUT_WR)) })
}

func (f *netFD) Undelivered(bool) transport.Undelivered {
	if f.kind != tcpSocket { // the peer has what was sent
		return transport.Undelivered{}
	}
	return transport.Unacknowledged(int(f.number), f.refs.Load()&fdShut != 0)
}

func (f *netFD) FD() int {
	if f.refs.Load()&(fdClosed|fdDetached) == fdClosed {
		return -1
	}
	return int(f.number)
}

// Addresses completes those of an accepted TCP socket on first use, since most
// are never asked for.
func (f *netFD) Addresses() *transport.Addresses {
	addrs := f.addrs.Load()
	if addrs.Remote != nil || f.peer == (sys.Endpoint{}) {
		return addrs
	}
	full := &transport.Addresses{Local: addrs.Local, Remote: f.peer.TCP()}
	if full.Local == nil {
		_ = f.use(func(fd int) error {
			full.Local = sys.LocalAddr(fd).TCP()
			return nil
		})
	}
	f.addrs.CompareAndSwap(addrs, full) // fails if the descriptor was closed: see end
	return f.addrs.Load()
}

func (f *netFD) SetKeepAlive(secs int) error {
	if f.kind != tcpSocket {
		return nil
	}
	return f.use(func(fd int) error { return os.NewSyscallError("setsockopt", sys.SetKeepAlive(fd, secs)) })
}

// RecvMessage asks for the size first, since a read drops what does not fit, and
// a sender that raises its buffer can send a message of any size.
func (f *netFD) RecvMessage() (*block.Block, error) {
	size, err := sys.MessageSize(int(f.number))
	switch {
	case err == unix.EINTR:
		return nil, nil
	case err == unix.EAGAIN:
		return nil, transport.ErrWouldBlock
	case err != nil:
		return nil, os.NewSyscallError("read", err)
	}
	b := block.Get(size)
	b.Len, err = f.Recv(b.Buf)
	switch {
	case b.Len > 0 && b.Dwarfs(b.Len): // the size was that of several messages
		defer b.Release()
		return block.Copy(b.Bytes()), err
	case b.Len > 0:
		return b, err
	case err == io.EOF && !sys.AtEnd(int(f.number)):
		return b, io.EOF // as package net reports an empty message on unixpacket
	case size == 0 && (err == nil || err == transport.ErrWouldBlock):
		return b, nil
	}
	b.Release()
	return nil, err
}

// moveSocket takes over a socket of package net's. Unless it fails, it closes conn.
func moveSocket(conn socketConn, network string) (*connection, error) {
	fd, err := sys.DupOf(conn)
	if err != nil {
		return nil, err
	}
	defer conn.Close() //nolint:errcheck // the duplicate keeps the socket open
	c, _ := newPolled(fd, kindOf(network), &transport.Addresses{Local: conn.LocalAddr(), Remote: conn.RemoteAddr()})
	return c, nil
}

// successor implements [movableSocket].
func (f *netFD) successor() *connection {
	c, next := newPolled(int(f.number), f.kind, f.Addresses())
	next.borrowed = f.borrowed
	return c
}

// adoptNumber prepares to take over a descriptor, which stays the caller's until own is called.
func adoptNumber(fd int) (c *connection, own func(), err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, nil, os.NewSyscallError("fstat", err)
	}
	kind := notSocket
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFSOCK:
		switch style, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); {
		case style == unix.SOCK_DGRAM:
			kind = datagramSocket
		case style != unix.SOCK_STREAM:
			kind = seqPacketSocket
		case sys.IsTCP(fd):
			kind = tcpSocket
			_ = sys.SetNoDelay(fd) // as net.FileConn does
		default:
			kind = streamSocket
		}
	case unix.S_IFIFO, unix.S_IFCHR:
	default:
		return nil, nil, Exception(ErrUnsupported, "a descriptor that cannot be polled")
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, nil, os.NewSyscallError("fcntl", err)
	}
	c, f := newPolled(fd, kind, new(transport.Addresses))
	f.borrowed = true
	return c, func() {
		unix.CloseOnExec(fd)
		f.borrowed = false
	}, nil
}
