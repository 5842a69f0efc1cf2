package netpoll

import (
	"errors"
	"net"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/sys"
)

// errWouldBlock means that a transport can go no further until it reports readiness.
var errWouldBlock = errors.New("netpoll: operation would block")

// errNoBuffers is errWouldBlock for a send that the kernel has no memory for. The
// socket still counts as writable, so only time helps.
var errNoBuffers = errors.New("netpoll: the kernel is short of buffers")

// mustWait reports whether a send that gave err is to be tried again.
func mustWait(err error) bool { return err == errWouldBlock || err == errNoBuffers }

// A transport carries a connection's bytes: a polled socket (netFD), any
// net.Conn (stream), or TLS over either. No method blocks. Any of them may race
// with close, and then does nothing or fails with net.ErrClosed.
type transport interface {
	// recv reads into p. It may return bytes together with errWouldBlock, which
	// saves asking again, or with the error that ends the input. With neither
	// bytes nor an error, it or send is to be called again.
	// The connection's lock is held.
	recv(p []byte) (int, error)

	// send takes a prefix of the chain that starts at head.Buf[offset]; head may
	// be nil. It returns errWouldBlock, perhaps with a count, if it can take no
	// more, or if what it has taken has yet to reach the kernel. With more set,
	// the kernel may hold a partial packet back until push.
	send(head *block.Block, offset int, more bool) (int, error)
	push()

	// watch sets what c is to be told of. The connection's lock is held.
	watch(c *connection, want readiness) error

	// closeWrite ends the output after the bytes already taken.
	closeWrite() error

	// undelivered counts the bytes taken that the peer has not acknowledged, leaving
	// out those that only mark the end. With beforeReset, the output is to end with
	// a reset and not with closeWrite. The connection's lock is held.
	undelivered(beforeReset bool) undelivered

	// withTCP passes call the TCP socket beneath, if one is within reach.
	withTCP(call func(fd int))

	// close releases the transport, and with reset set makes a TCP peer see one.
	// detach releases it too, but leaves the descriptor open.
	close(reset bool)
	detach(c *connection) error

	fd() int
	addresses() *addresses
	setKeepAlive(secs int) error
}

// An undelivered is output that may not have reached the peer.
type undelivered struct {
	ours    int  // in the transport's own memory
	kernels int  // in the kernel's
	unsure  bool // there may be more: some systems do not tell what their kernel holds
}

func (u undelivered) delivered() bool { return u == undelivered{} }

// unacknowledged returns what the kernel holds of a TCP socket's output, less the FIN if it is shut.
func unacknowledged(fd int, shut bool) undelivered {
	n, known := sys.Unacknowledged(uintptr(fd))
	if shut {
		n = max(n-sys.FINSize, 0)
	}
	return undelivered{kernels: n, unsure: !known}
}

type addresses struct{ local, remote net.Addr }

// traitsOf returns the flags that follow from a socket's network.
func traitsOf(addr net.Addr) flags {
	if addr, ok := addr.(*net.UnixAddr); ok && addr != nil && (addr.Net == "unixgram" || addr.Net == "unixpacket") {
		return packets
	}
	return 0
}

// gather copies up to limit bytes of the chain that starts at head.Buf[offset] into one block.
func gather(head *block.Block, offset, limit int) *block.Block {
	size := -offset
	for b := head; b != nil && size < limit; b = b.Next {
		size += b.Len
	}
	size = min(size, limit)
	all := block.Get(size)
	for b := head; all.Len < size; b, offset = b.Next, 0 {
		all.Len += copy(all.Buf[all.Len:size], b.Bytes()[offset:])
	}
	return all
}
