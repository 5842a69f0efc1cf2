//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd) || netpoll_portable

package netpoll

import (
	"errors"
	"net"
	"os"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
)

// The portable backend has no poller: every connection is a stream.

type polling struct{}

func (*polling) watch(int, token, readiness, readiness) error { return errors.ErrUnsupported }
func (*polling) start() error                                 { return nil }
func (*polling) stop() error                                  { return nil }

func newReactor(l *ledger) *reactor { return &reactor{ledger: l} }

func ownSource(origin net.Listener) (source, error) { return borrowedSource(origin), nil }
func borrowedSource(origin net.Listener) source     { return &streamSource{ln: origin, plain: true} }

func duplicateSource(origin net.Listener) (source, error) {
	file, err := dupFile(origin)
	if errors.Is(err, errors.ErrUnsupported) { // Windows cannot duplicate it
		return ownSource(origin)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // the listener has a duplicate of its own
	duplicate, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return sourcePair{borrowedSource(origin), borrowedSource(duplicate)}, nil
}

// A sourcePair accepts from a duplicate only once the original is closed, as
// the duplicate lacks the original's net.ListenConfig.
type sourcePair struct{ original, duplicate source }

func (p sourcePair) accept(opts *settings) (*connection, error) {
	c, err := p.original.accept(opts)
	if errors.Is(err, net.ErrClosed) {
		return p.duplicate.accept(opts)
	}
	return c, err
}

func (p sourcePair) fd() int { return p.duplicate.fd() }

func (p sourcePair) close() {
	p.duplicate.close()
	p.original.close()
}

func moveSocket(conn socketConn, network string) (*connection, error) {
	return newStreamed(conn, networkTraits(network), nil), nil
}

func adoptNumber(fd int) (c *connection, own func(), err error) {
	// Work on a duplicate, as fd must stay the caller's if this fails.
	duplicate, err := sys.Dup(uintptr(fd))
	if err != nil {
		return nil, nil, os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(duplicate), "socket")
	defer file.Close() //nolint:errcheck // conn has a duplicate of its own
	keepAlive := sys.KeepAliveOf(duplicate)
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, err
	}
	_, _ = keepAlive.Apply(duplicate) // FileConn has replaced it with the default
	c = &connection{traits: traitsOf(conn.LocalAddr())}
	stream := c.useStream(conn)
	stream.Resolve = func() *transport.Addresses { return new(transport.Addresses) }
	return c, func() { stream.Adopted = os.NewFile(uintptr(fd), "socket") }, nil
}
