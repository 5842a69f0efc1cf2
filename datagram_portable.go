//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd) || netpoll_portable

package netpoll

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/worker"
)

// A udpSocket is read by a goroutine, a datagram at a time.
type udpSocket struct{ port *port }

func (s *udpSocket) open(p *port) error {
	s.port = p
	return p.conn.SetReadDeadline(time.Time{})
}

func (s *udpSocket) read() error {
	// Windows fails a read to tell of an earlier reply that was not delivered.
	const wsaNetReset, wsaConnReset = syscall.Errno(10052), syscall.Errno(10054)
	buf := make([]byte, sys.MaxDatagram)
	var tasks []worker.Task
	for {
		n, from, err := s.port.conn.ReadFromUDPAddrPort(buf)
		switch {
		case err == nil:
			tasks = s.port.admit([]sys.Message{sys.MessageFrom(from, buf[:n])}, tasks[:0])
			s.port.reactor.workers.Submit(tasks...)
		case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed):
			return nil
		case !errors.Is(err, wsaNetReset) && !errors.Is(err, wsaConnReset):
			return err
		}
	}
}

func (s *udpSocket) stopReading() { _ = s.port.conn.SetReadDeadline(time.Unix(1, 0)) }

func (s *udpSocket) send(m sys.Message) {
	refused := 0
	if _, err := s.port.conn.WriteToUDPAddrPort(m.Data, m.Peer); err != nil {
		refused = 1
	}
	s.port.loop.countReplies(1, refused)
}

func (s *udpSocket) flush() {}
func (s *udpSocket) close() {}
