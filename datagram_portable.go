//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd) || netpoll_portable

package netpoll

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/block"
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
	buf, control := make([]byte, sys.MaxDatagram), make([]byte, sys.ReceiveControlSize)
	var tasks []worker.Task
	for {
		m, err := s.receive(buf, control)
		switch {
		case err == nil:
			tasks = s.port.admit([]sys.Message{m}, tasks[:0])
			s.port.reactor.workers.Submit(tasks...)
		case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed):
			return nil
		case !errors.Is(err, wsaNetReset) && !errors.Is(err, wsaConnReset):
			return err
		}
	}
}

func (s *udpSocket) receive(buf, control []byte) (sys.Message, error) {
	if s.port.wildcard == nil {
		n, from, err := s.port.conn.ReadFromUDPAddrPort(buf)
		return sys.MessageFrom(from, buf[:max(n, 0)]), err
	}
	n, controlSize, _, from, err := s.port.conn.ReadMsgUDPAddrPort(buf, control)
	if err != nil {
		return sys.Message{}, err
	}
	m := sys.MessageFrom(from, buf[:n])
	s.port.wildcard.Read(&m, control[:controlSize])
	return m, nil
}

func (s *udpSocket) stopReading() { _ = s.port.conn.SetReadDeadline(time.Unix(1, 0)) }

func (s *udpSocket) send(m sys.Message) {
	var err error
	if m.SetsSource() {
		control := block.Get(sys.SendControlSize)
		_, _, err = s.port.conn.WriteMsgUDPAddrPort(m.Data, sys.AppendSource(control.Buf[:0], m.Source), m.Peer)
		control.Release()
	}
	if !m.SetsSource() || sys.SourceRefused(err) {
		_, err = s.port.conn.WriteToUDPAddrPort(m.Data, m.Peer)
	}
	refused := 0
	if err != nil {
		refused = 1
	}
	s.port.loop.countReplies(1, refused)
}

func (s *udpSocket) flush() {}
func (s *udpSocket) close() {}
