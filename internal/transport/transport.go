// Package transport is the seam beneath a connection, and two things that fit it:
// a [Stream] over any net.Conn, and [TLS].
//
// A [Socket] is the thing that is watched, has addresses and is closed. A [Layer]
// carries the bytes. A Socket is its own Layer until TLS is put on top of it.
//
// Nothing waits for the peer, apart from [Handshake] and a wrapper's addresses. Any
// method may race with Close, and then does nothing or fails with net.ErrClosed,
// except those that are marked as serial. Their owner calls them under one lock,
// and from Close on only to Watch for nothing.
package transport

import (
	"errors"
	"net"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/sys"
)

// Readiness is what a socket is ready for, or what its owner wants to hear of.
type Readiness uint8

// The kinds of Readiness.
const (
	Readable Readiness = 1 << iota
	Writable
	HungUp // the peer has closed or reset its side; input may still be waiting
	OnEdge // report a condition once, and not for as long as it holds
)

var (
	// ErrWouldBlock means that a call can go no further until readiness is reported.
	ErrWouldBlock = errors.New("netpoll: operation would block")
	// ErrNoBuffers is ErrWouldBlock for a send that the kernel has no memory for.
	// The socket still counts as writable, so only time helps.
	ErrNoBuffers = errors.New("netpoll: the kernel is short of buffers")
	// ErrNoReset means that a socket has no way to tell its peer of a failure.
	ErrNoReset = errors.New("netpoll: only a TCP connection can be reset")
)

// MustWait reports whether a send that gave err is to be tried again.
func MustWait(err error) bool { return err == ErrWouldBlock || err == ErrNoBuffers }

// A Layer carries bytes.
type Layer interface {
	// Recv reads into p. It may return bytes together with ErrWouldBlock, which
	// saves asking again, or with the error that ends the input. With neither
	// bytes nor an error, it or Send is to be called again. It is serial.
	Recv(p []byte) (int, error)

	// Send takes a prefix of the chain that starts at head.Buf[offset]; head may
	// be nil. It returns ErrWouldBlock, perhaps with a count, if it can take no
	// more, or if what it has taken has yet to reach the kernel. With cork set,
	// the kernel may hold a partial packet back until the socket is uncorked.
	Send(head *block.Block, offset int, cork bool) (int, error)

	// CloseWrite ends the output after the bytes already taken. It gives
	// errors.ErrUnsupported if that cannot be done without closing.
	CloseWrite() error

	// Undelivered counts the bytes taken that the peer has not acknowledged, leaving
	// out those that only mark the end. With beforeReset, the output is to end with
	// a reset and not with CloseWrite. It is serial.
	Undelivered(beforeReset bool) Undelivered
}

// An Upper is a Layer on top of a Socket.
type Upper interface {
	Layer
	// Interest returns what the socket is to be watched for, given what the owner wants. It is serial.
	Interest(want Readiness) Readiness
}

// A Socket is one end of a connection.
type Socket interface {
	Layer

	// RecvMessage is Recv for one whole message on a packet socket, and returns nil if
	// there is none. An empty message comes with the error, if any, that a Read of it
	// is to give. It is serial.
	RecvMessage() (*block.Block, error)

	// Watch sets what the owner is to be told of. It is serial.
	Watch(owner Owner, want Readiness) error

	// Uncork sends what the kernel holds back.
	Uncork()

	// WithTCP passes call the TCP descriptor beneath, if one is within reach.
	WithTCP(call func(fd int))

	// Control passes the user's call the descriptor, or gives errors.ErrUnsupported if none
	// is within reach. Close does not wait for the call, nor free the descriptor before it returns.
	Control(call func(fd uintptr)) error

	// Reset ends the connection now, without waiting for Close, and keeps FD valid if
	// the system allows. It gives [ErrNoReset] if the peer will see a clean end. It is serial.
	Reset() error

	// Close releases the socket, and with reset set makes a TCP peer see one.
	// Detach releases it too, but leaves the descriptor open. It must not be watched.
	Close(reset bool)
	Detach() error

	// FD returns the descriptor, or -1 if there is none or it is closed.
	FD() int
	Addresses() *Addresses
	SetKeepAlive(secs int) error
}

// An Owner is the user of a Socket and its layers.
type Owner interface {
	// Register has a poller watch a descriptor on the owner's behalf.
	Register(fd int, was, want Readiness) error
	// Notice reports readiness that no poller will. It takes the owner's lock.
	Notice(what Readiness)
	// Protect runs the application's code, and deals with a panic in it.
	Protect(code func())
}

// Addresses are the two ends of a socket.
type Addresses struct{ Local, Remote net.Addr }

// Undelivered is output that may not have reached the peer.
type Undelivered struct {
	Ours    int  // in this package's memory
	Kernels int  // in the kernel's
	Unsure  bool // there may be more: some systems do not tell what their kernel holds
}

// None reports whether all the output is known to have arrived.
func (u Undelivered) None() bool { return u == Undelivered{} }

// Unacknowledged returns what the kernel holds of a TCP socket's output, less the FIN if it is shut.
func Unacknowledged(fd int, shut bool) Undelivered {
	n, known := sys.Unacknowledged(uintptr(fd))
	if shut {
		n = max(n-sys.FINSize, 0)
	}
	return Undelivered{Kernels: n, Unsure: !known}
}
