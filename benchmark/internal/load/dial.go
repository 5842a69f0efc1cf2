package load

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func sockaddr(spec work.Spec) (unix.Sockaddr, error) {
	if spec.Network == "unix" {
		return &unix.SockaddrUnix{Name: spec.Addr}, nil
	}
	addr, err := netip.ParseAddrPort(spec.Addr)
	if err != nil {
		return nil, err
	}
	return &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}, nil
}

// dial connects with a blocking call, which over loopback returns at once.
func (l *Epoll) dial(c *conn) (err error) {
	family, kind, prepare := unix.AF_INET, unix.SOCK_STREAM, l.prepareTCP
	switch l.spec.Network {
	case "unix":
		family, prepare = unix.AF_UNIX, func(int) error { return nil }
	case "udp":
		kind, prepare = unix.SOCK_DGRAM, l.prepareUDP
	}
	if c.fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0); err != nil {
		return err
	}
	if err := prepare(c.fd); err != nil {
		return err
	}
	if err := unix.Connect(c.fd, l.server); err != nil {
		return err
	}
	return l.watch(c, unix.EPOLL_CTL_ADD)
}

// prepareTCP spreads connections over many loopback addresses, since one has too few ports.
func (l *Epoll) prepareTCP(fd int) error {
	l.dials++
	err := errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 1, byte(1 + l.dials%250)}}))
	if l.spec.Redial {
		return err
	}
	// Ending with a reset leaves nothing in TIME_WAIT for the next trial to stumble over.
	return errors.Join(err,
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
}

// prepareUDP has the kernel cut each volley into one datagram a frame.
func (l *Epoll) prepareUDP(fd int) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, l.spec.Size)
}
