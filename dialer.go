package netpoll

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sys"
)

// A Dialer makes connections. A timeout of zero or less means none.
type Dialer interface {
	// DialConnection is [Dial] with a timeout.
	DialConnection(network, address string, timeout time.Duration) (connection Connection, err error)
	// DialTimeout is DialConnection for code that wants a net.Conn.
	DialTimeout(network, address string, timeout time.Duration) (conn net.Conn, err error)
}

// NewDialer returns the [Dialer] that [DialConnection] uses.
func NewDialer() Dialer { return dialer{} }

type dialer struct{}

func (dialer) DialConnection(network, address string, timeout time.Duration) (Connection, error) {
	return DialConnection(network, address, timeout)
}

func (dialer) DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	return DialConnection(network, address, timeout)
}

// Dial connects to a TCP or unix address in any form that net.Dial takes, and
// fails as that does. The result is a [*TCPConnection] or a [*UnixConnection].
// ctx bounds the dial and any TLS handshake, and has no effect afterwards.
//
// The caller must close the connection, unless it gives it an OnRequest or
// OnConnect callback: then, as on a server, it is torn down after the peer closes.
func Dial(ctx context.Context, network, address string, opts ...Option) (Connection, error) {
	return dial(ctx, &net.Dialer{}, network, address, opts)
}

// DialContext is [Dial] with the signature of net.Dialer's method.
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return Dial(ctx, network, address)
}

// DialConnection is [Dial] with a timeout. Zero or less means none.
func DialConnection(network, address string, timeout time.Duration) (connection Connection, err error) {
	return dial(context.Background(), &net.Dialer{Timeout: max(timeout, 0)}, network, address, nil)
}

// DialTCP connects to raddr, from laddr if that is not nil. ctx may be nil.
func DialTCP(ctx context.Context, network string, laddr, raddr *TCPAddr) (*TCPConnection, error) {
	if !isTCP(network) {
		return nil, dialError(network, net.UnknownNetworkError(network))
	}
	if raddr == nil {
		return nil, dialError(network, errMissingAddress)
	}
	if ctx == nil {
		ctx = context.Background()
	}
	var d net.Dialer
	if laddr != nil {
		d.LocalAddr = &laddr.TCPAddr
	}
	conn, err := dial(ctx, &d, network, raddr.String(), nil)
	tcp, _ := conn.(*TCPConnection)
	return tcp, err
}

// DialUnix connects to raddr, from laddr if that is not nil.
func DialUnix(network string, laddr, raddr *UnixAddr) (*UnixConnection, error) {
	var local, remote *net.UnixAddr
	if laddr != nil {
		local = &laddr.UnixAddr
	}
	if raddr != nil {
		remote = &raddr.UnixAddr
	}
	socket, err := net.DialUnix(network, local, remote)
	if err != nil {
		return nil, err
	}
	conn, err := openDialled(context.Background(), socket, network, &defaultSettings)
	unix, _ := conn.(*UnixConnection)
	return unix, err
}

// NewFDConnection adopts a connected descriptor: it makes it non-blocking, and
// closes it at teardown unless it is 0, 1 or 2. Both addresses are nil.
// If it fails, the descriptor stays the caller's.
func NewFDConnection(fd int) (Connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, err
	}
	c, own, err := adoptNumber(fd)
	if err != nil {
		return nil, err
	}
	c.traits |= dialled
	c.init(r, &defaultSettings)
	if err := c.open(context.Background()); err != nil {
		return nil, err
	}
	if fd > 2 {
		own()
	}
	return c, nil
}

// GetSysFdPairs returns two connected, blocking unix stream sockets, or -1 twice if it cannot.
func GetSysFdPairs() (r, w int) {
	fds, _ := sys.Socketpair()
	return fds[0], fds[1]
}

// SetKeepAlive turns on TCP keep-alive for a descriptor, with secs as idle time and interval.
func SetKeepAlive(fd, secs int) error {
	return os.NewSyscallError("setsockopt", sys.SetKeepAlive(fd, secs))
}

// A socketConn is one of package net's sockets.
type socketConn interface {
	net.Conn
	syscall.Conn
}

var errMissingAddress = errors.New("missing address")

func isTCP(network string) bool { return network == "tcp" || network == "tcp4" || network == "tcp6" }

func dialError(network string, err error) error {
	return &net.OpError{Op: "dial", Net: network, Err: err}
}

func dial(ctx context.Context, d *net.Dialer, network, address string, list []Option) (Connection, error) {
	if !isTCP(network) && !strings.HasPrefix(network, "unix") {
		return nil, dialError(network, net.UnknownNetworkError(network))
	}
	opts := &defaultSettings
	if len(list) > 0 {
		var err error
		if opts, err = newSettings(list); err != nil {
			return nil, err
		}
	}
	socket, err := d.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if opts.handshake != nil {
		opts.serverName, _, _ = net.SplitHostPort(address) // a unix path names no server
	}
	return openDialled(ctx, socket.(socketConn), network, opts)
}

func openDialled(ctx context.Context, socket socketConn, network string, opts *settings) (Connection, error) {
	r, err := pollers.pick()
	if err != nil {
		return nil, dialError(network, errors.Join(err, socket.Close()))
	}
	c, err := moveSocket(socket, network)
	if err != nil {
		_ = socket.Close()
		return nil, dialError(network, err)
	}
	if isTCP(network) {
		c.traits |= dialled | asTCP
	} else {
		c.traits |= dialled | asUnix
	}
	c.init(r, opts)
	if err := c.open(ctx); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: c.RemoteAddr(), Err: err}
	}
	return c.self(), nil
}

// A TCPConnection is a dialled TCP [Connection].
type TCPConnection struct{ connection }

// A UnixConnection is a dialled unix-socket [Connection].
type UnixConnection struct{ connection }

// Reader returns the connection itself.
func (c *TCPConnection) Reader() Reader { return c }

// Reader returns the connection itself.
func (c *UnixConnection) Reader() Reader { return c }

// IsHealthyForReuse reports whether a pool can hand c out again: it is open, no
// write is waiting, and no byte, FIN or error has arrived, even one that the poller
// has yet to see. It consumes nothing and does not wait for the network.
// It is false if ownerWaitTimeout is not positive.
func (c *TCPConnection) IsHealthyForReuse(ownerWaitTimeout time.Duration) bool {
	if c == nil || ownerWaitTimeout <= 0 {
		return false
	}
	c.mu.Lock() // never held while waiting
	defer c.unlock()
	c.receive()
	return !c.state.has(closed|peerClosed|broken) && !c.writer.has(writeWaiting) && c.Len() == 0
}

// A TCPAddr is the address of a TCP endpoint.
type TCPAddr struct{ net.TCPAddr }

// A UnixAddr is the address of a unix socket.
type UnixAddr struct{ net.UnixAddr }

// ResolveTCPAddr is net.ResolveTCPAddr.
func ResolveTCPAddr(network, address string) (*TCPAddr, error) {
	addr, err := net.ResolveTCPAddr(network, address)
	if err != nil {
		return nil, err
	}
	return &TCPAddr{*addr}, nil
}

// ResolveUnixAddr is net.ResolveUnixAddr.
func ResolveUnixAddr(network, address string) (*UnixAddr, error) {
	addr, err := net.ResolveUnixAddr(network, address)
	if err != nil {
		return nil, err
	}
	return &UnixAddr{*addr}, nil
}
