package transport

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/buffer"
)

// maxBacklog stops a peer that asks for key updates and never reads the answers.
const maxBacklog = 1 << 20

// errNoRecord is a temporary net.Error, which keeps crypto/tls from taking it as the end.
var errNoRecord error = &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}

// A wire is the net.Conn beneath a tls.Conn. For the handshake it is the plain
// connection. After that its reads do not wait and its writes only queue, as
// crypto/tls cannot go on after a write that fails.
type wire struct {
	Plain
	inner       Layer
	handshaking bool

	early []byte // read from inner before the handshake began
	dry   bool   // inner has no more for now

	mu       sync.Mutex
	backlog  buffer.Output
	queued   int  // the length of the backlog
	ending   bool // no more data will be written
	trailer  int  // how much has been written since: close_notify
	shutNext bool // inner's output is to end after the backlog
	err      error
}

func (w *wire) Read(p []byte) (int, error) {
	switch {
	case len(w.early) > 0:
		n := copy(p, w.early)
		if w.early = w.early[n:]; len(w.early) == 0 {
			w.early = nil
		}
		return n, nil
	case w.handshaking:
		return w.Await(w.inner, p)
	case w.dry:
		return 0, errNoRecord
	}
	n, err := w.inner.Recv(p)
	w.dry = err == ErrWouldBlock
	switch {
	case n > 0: // an end is reported again by the next call
		return n, nil
	case w.dry:
		return 0, errNoRecord
	}
	return 0, err
}

func (w *wire) Write(p []byte) (int, error) {
	if w.handshaking {
		return w.Plain.Write(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queued > maxBacklog {
		return 0, errors.New("netpoll: the peer does not read its TLS records")
	}
	if w.queued += len(p); w.ending {
		w.trailer += len(p)
	}
	return copy(w.backlog.Extend(len(p)), p), nil
}

// SetWriteDeadline ignores the deadlines that crypto/tls sets around close_notify.
func (w *wire) SetWriteDeadline(time.Time) error { return nil }

// flush passes the backlog on, and returns nil if the kernel has it all.
func (w *wire) flush(cork bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backlog.Commit()
	for w.err == nil {
		head, offset := w.backlog.Front()
		n, err := w.inner.Send(head, offset, cork)
		w.backlog.Discard(n)
		w.queued -= n
		switch {
		case MustWait(err):
			return err
		case err != nil:
			w.err = err
		case w.queued == 0 && w.shutNext:
			w.shutNext = false
			_ = w.inner.CloseWrite() // close_notify has marked the end already
		case w.queued == 0:
			return nil
		}
	}
	return w.err
}
