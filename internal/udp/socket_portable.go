//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd) || netpoll_portable

package udp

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

// A portableSocket is read by a goroutine, a datagram at a time. It delays no reply.
type portableSocket struct {
	port     *Port
	conn     *net.UDPConn
	wildcard *sys.Wildcard // nil for a socket that is bound to one address
}

func newSocket(p *Port, conn *net.UDPConn, _ uintptr, wildcard *sys.Wildcard) (socket, error) {
	return &portableSocket{p, conn, wildcard}, conn.SetReadDeadline(time.Time{})
}

func (s *portableSocket) read() error {
	// Windows fails a read to tell of an earlier reply that was not delivered.
	const wsaNetReset, wsaConnReset = syscall.Errno(10052), syscall.Errno(10054)
	buf, control := make([]byte, sys.MaxDatagram), make([]byte, sys.ReceiveControlSize)
	var tasks []worker.Task
	for {
		m, err := s.receive(buf, control)
		switch {
		case err == nil:
			tasks = s.port.admit([]sys.Message{m}, tasks[:0])
			for _, task := range tasks {
				s.port.reactor.Submit(task)
			}
		case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed):
			return nil
		case !errors.Is(err, wsaNetReset) && !errors.Is(err, wsaConnReset):
			return err
		}
	}
}

func (s *portableSocket) receive(buf, control []byte) (sys.Message, error) {
	if s.wildcard == nil {
		n, from, err := s.conn.ReadFromUDPAddrPort(buf)
		return sys.MessageFrom(from, buf[:max(n, 0)]), err
	}
	n, controlSize, _, from, err := s.conn.ReadMsgUDPAddrPort(buf, control)
	if err != nil {
		return sys.Message{}, err
	}
	m := sys.MessageFrom(from, buf[:n])
	s.wildcard.Read(&m, control[:controlSize])
	return m, nil
}

func (s *portableSocket) stopReading() { _ = s.conn.SetReadDeadline(time.Unix(1, 0)) }

func (s *portableSocket) send(m sys.Message) {
	var err error
	if m.SetsSource() {
		control := block.Get(sys.SendControlSize)
		_, _, err = s.conn.WriteMsgUDPAddrPort(m.Data, sys.AppendSource(control.Buf[:0], m.Source), m.Peer)
		control.Release()
	}
	if !m.SetsSource() || sys.SourceRefused(err) {
		_, err = s.conn.WriteToUDPAddrPort(m.Data, m.Peer)
	}
	refused := 0
	if err != nil {
		refused = 1
	}
	s.port.service.countReplies(1, refused)
}

func (s *portableSocket) gathers() bool { return false }
func (s *portableSocket) flush()        {}
func (s *portableSocket) close()        { _ = s.conn.Close() }
