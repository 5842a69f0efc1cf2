//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd) || netpoll_portable

package netpoll

import (
	"errors"
	"net"
	"os"

	"github.com/netpoll/netpoll/internal/sys"
)

// The portable backend has no poller: every connection is a stream.

type poller struct{}

func newReactor() (*reactor, error) { return &reactor{poller: new(poller)}, nil }

func socketSource(origin net.Listener) (source, error) {
	file, err := dupFile(origin)
	if errors.Is(err, errors.ErrUnsupported) { // Windows cannot duplicate it
		return &streamSource{ln: origin, prompt: true}, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // the listener has a duplicate of its own
	duplicate, err := net.FileListener(file)
	return &streamSource{ln: duplicate, prompt: true}, err
}

func adopt(conn socketConn, _ string) (transport, flags, error) { return newStream(conn), 0, nil }

func adoptNumber(fd int) (*stream, flags, error) {
	// Work on a duplicate, as fd must stay the caller's if this fails.
	duplicate, err := sys.Dup(uintptr(fd))
	if err != nil {
		return nil, 0, os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(duplicate), "socket")
	defer file.Close() //nolint:errcheck // conn has a duplicate of its own
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, 0, err
	}
	s := newStream(conn)
	s.addrs = func() *addresses { return new(addresses) }
	return s, traitsOf(conn.LocalAddr()), nil
}

func (s *stream) own(fd int) { s.adopted = os.NewFile(uintptr(fd), "socket") }
