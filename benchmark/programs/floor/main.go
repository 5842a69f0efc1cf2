// Floor is a bare echo server, one epoll thread and no library, that shows what the kernel allows.
// It trusts its peer to send sane lengths and to read its replies: sends block.
package main

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/rawsock"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

type server struct {
	work.Spec
	epoll, listener int
	scratch         []byte
	held            map[int][]byte // the start of a frame, by descriptor
}

func main() {
	s := server{
		Spec:     child.Spec(),
		epoll:    child.Must(unix.EpollCreate1(0)),
		listener: child.Must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)),
		scratch:  make([]byte, 128<<10),
		held:     map[int][]byte{},
	}
	addr := netip.MustParseAddrPort(s.Addr)
	child.Check(unix.SetsockoptInt(s.listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	child.Check(unix.SetsockoptInt(s.listener, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	child.Check(unix.Bind(s.listener, &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}))
	child.Check(unix.Listen(s.listener, unix.SOMAXCONN))
	s.watch(s.listener)
	child.Serve(s.run)
}

func (s *server) watch(fd int) {
	child.Check(unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
}

func (s *server) run() error {
	events := make([]unix.EpollEvent, 256)
	for {
		ready := rawsock.Wait(s.epoll, events, 100)
		if len(ready) == 0 {
			// Traffic has stopped, or the runtime has signalled that it wants this thread's P.
			n, _ := unix.EpollWait(s.epoll, events, -1)
			ready = events[:max(n, 0)]
		}
		for _, event := range ready {
			if fd := int(event.Fd); fd == s.listener {
				s.accept()
			} else if !s.echo(fd) {
				delete(s.held, fd)
				child.Check(unix.Close(fd))
			}
		}
	}
}

// accept takes one connection an event, since a call that finds none still costs the kernel a socket.
func (s *server) accept() {
	if fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(s.listener), 0, 0, 0, 0, 0); errno == 0 {
		s.watch(int(fd))
	}
}

// echo reads once, answers the whole frames, and reports whether the connection stays open.
func (s *server) echo(fd int) bool {
	held, data := s.held[fd], s.scratch[:0]
	if len(held) > 0 {
		data = slices.Grow(held, max(s.Size-len(held), 1))
	}
	n, errno := rawsock.Recv(fd, data[len(data):cap(data)])
	if n == 0 {
		return errno == unix.EAGAIN
	}
	data = data[:len(data)+n]
	whole := work.WholeFrames(data)
	if !s.reply(fd, data[:whole]) || s.HangUp && whole > 0 {
		return false
	}
	if len(held) > 0 && whole == 0 {
		s.held[fd] = data
	} else if len(held) > 0 || whole < len(data) {
		s.held[fd] = append(held[:0], data[whole:]...)
	}
	return true
}

func (s *server) reply(fd int, frames []byte) bool {
	for len(frames) > 0 {
		size, flags := len(frames), 0
		if s.FlushEach {
			size = work.FrameSize(frames)
		}
		if size < len(frames) || s.HangUp {
			flags = unix.MSG_MORE
		}
		for rest := frames[:size]; len(rest) > 0; {
			n, errno := rawsock.Send(fd, rest, flags)
			if errno != 0 {
				return false
			}
			rest = rest[n:]
		}
		frames = frames[size:]
	}
	return true
}
