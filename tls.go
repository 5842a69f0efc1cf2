package netpoll

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/buffer"
)

// WithTLS secures connections with crypto/tls. The handshake comes before
// OnPrepare, and a connection that fails it is closed with no callback. After
// it, everything works on plain text, and an idle connection holds no goroutine.
//
// A server's config needs a certificate. For [Dial] it may be nil, and an empty
// ServerName is taken from the address. Renegotiation is refused, whatever the
// config allows: a server that asks for it ends the connection with an error.
func WithTLS(config *tls.Config) Option {
	if config == nil {
		config = new(tls.Config)
	}
	return Option{func(o *options) {
		o.hasCertificate = len(config.Certificates) > 0 || config.GetCertificate != nil || config.GetConfigForClient != nil
		o.handshake = func(ctx context.Context, c *connection) error { return handshake(ctx, c, config) }
	}}
}

// WithHandshakeTimeout bounds the TLS handshake. The default is 10 seconds.
func WithHandshakeTimeout(d time.Duration) Option {
	return Option{func(o *options) { o.handshakeTimeout = d }}
}

// ConnectionState returns the details of c's TLS session, if it was opened [WithTLS].
func ConnectionState(c Connection) (state tls.ConnectionState, ok bool) {
	if core := coreOf(c); core != nil {
		if t, ok := core.transport.(*tlsTransport); ok {
			return t.conn.ConnectionState(), true
		}
	}
	return state, false
}

// handshake runs over the plain connection, because crypto/tls cannot resume one
// that has met a transport that would block. Then it slips TLS in beneath c's buffers.
func handshake(ctx context.Context, c *connection, config *tls.Config) error {
	opts := c.opts.Load()
	ctx, cancel := context.WithTimeout(ctx, opts.handshakeTimeout)
	defer cancel()
	c.mu.Lock()
	c.state.set(handshaking)
	c.unlock()

	t := &tlsTransport{}
	t.wire.Conn = c
	if !c.state.has(dialled) {
		t.conn = tls.Server(&t.wire, config)
	} else {
		config = config.Clone()
		if config.ServerName == "" {
			config.ServerName = opts.serverName
		}
		config.Renegotiation = tls.RenegotiateNever // it is a handshake inside Read, which cannot wait here
		t.conn = tls.Client(&t.wire, config)
	}
	if err := t.conn.HandshakeContext(ctx); err != nil {
		if ctx.Err() != nil {
			return ctx.Err() // bare, so that the dial error's Timeout sees it
		}
		return fmt.Errorf("TLS handshake: %w", err)
	}
	if c.state.has(dialled) {
		t.tickets = interceptTickets(config)
	}

	c.mu.Lock()
	defer c.unlock()
	t.wire.early = c.in.Clone(c.Len())
	c.in.Restart() // positions count plain text
	t.transport, t.wire.inner, c.transport = c.transport, c.transport, t
	c.state.clear(handshaking | inputEnded) // an end will be met again, through TLS
	c.state.set(secured)
	c.receive()
	return nil
}

// A tlsTransport encrypts another transport. It works on the goroutine that
// calls it, pollers included, since its wire never blocks.
type tlsTransport struct {
	transport
	conn    *tls.Conn
	wire    wire
	tickets *tickets // nil unless this is a client with a session cache
}

const (
	// sealSize is how much plain text is encrypted ahead of what the kernel takes.
	sealSize = 64 << 10
	// recordsPerRead keeps a flood of tiny records from holding the poller.
	recordsPerRead = 64
	// maxBacklog stops a peer that asks for key updates and never reads the answers.
	maxBacklog = 1 << 20
)

func (t *tlsTransport) recv(p []byte) (n int, err error) {
	if t.tickets.holdInput() {
		return t.tickets.takeInput(p)
	}
	w := &t.wire
	w.dry = false
	for records := 0; records < recordsPerRead && n < len(p) && err == nil; records++ {
		var more int
		more, err = t.conn.Read(p[n:])
		n += more
	}
	_ = w.flush(false) // reading may have queued an alert or a key update
	if err == errNoRecord {
		if err = errWouldBlock; !w.dry { // crypto/tls has kept the error, and will never read again
			err = errors.New("netpoll: TLS cannot resume an interrupted read")
		}
	}
	if t.tickets.arrived() {
		t.tickets.store(w.owner(), p[:n], err)
		return 0, errWouldBlock
	}
	return n, err
}

func (t *tlsTransport) watch(c *connection, want readiness) error {
	if t.tickets.arrived() {
		want &^= readable
	}
	return t.transport.watch(c, want)
}

func (t *tlsTransport) send(head *block.Block, offset int, more bool) (int, error) {
	if err := t.wire.flush(false); err != nil || head == nil {
		return 0, err
	}
	plain := head.Bytes()[offset:]
	if head.Next != nil && len(plain) < buffer.SmallRead { // or each small block would be a record
		all := gather(head, offset, sealSize)
		defer all.Release()
		plain = all.Bytes()
	}
	if plain = plain[:min(len(plain), sealSize)]; head.Foreign {
		pageIn(plain)
	}
	n, err := t.conn.Write(plain)
	if err != nil {
		return n, err
	}
	return n, t.wire.flush(more)
}

// pageIn takes the page faults of p, which may be a file mapping, before
// crypto/tls takes a lock that the poller needs to answer a key update.
func pageIn(p []byte) {
	var sum byte
	for i := 0; i < len(p); i += 4 << 10 {
		sum += p[i]
	}
	runtime.KeepAlive(sum + p[len(p)-1])
}

func (t *tlsTransport) closeWrite() error {
	w := &t.wire
	w.mu.Lock()
	w.ending = true
	w.mu.Unlock()
	err := t.conn.CloseWrite()
	w.mu.Lock()
	w.shutNext = true
	w.mu.Unlock()
	_ = w.flush(false) // the next send goes on with it
	return err
}

func (t *tlsTransport) undelivered(beforeReset bool) undelivered {
	w := &t.wire
	w.mu.Lock()
	defer w.mu.Unlock()
	out := t.transport.undelivered(beforeReset)
	out.ours += w.backlog.Unsent()
	inKernel := max(w.trailer-out.ours, 0)
	out.ours, out.kernels = max(out.ours-w.trailer, 0), max(out.kernels-inKernel, 0)
	return out
}

func (t *tlsTransport) detach(*connection) error {
	return Exception(ErrUnsupported, "Detach under TLS")
}

// errNoRecord is temporary, which keeps crypto/tls from taking it as the end.
var errNoRecord net.Error = &exception{errno: ErrReadTimeout}

// A wire is the net.Conn beneath a tls.Conn. For the handshake it is the plain
// connection. After that its reads do not wait and its writes only queue, as
// crypto/tls cannot go on after a write that fails.
type wire struct {
	net.Conn
	inner transport // nil until the handshake is over

	early []byte // arrived along with the end of the handshake
	dry   bool   // inner has no more for now

	mu       sync.Mutex
	backlog  buffer.Output
	ending   bool // no more data will be written
	trailer  int  // how much has been written since: close_notify
	shutNext bool // inner's output is to end after the backlog
	err      error
}

func (w *wire) owner() *connection { return w.Conn.(*connection) }

func (w *wire) Read(p []byte) (int, error) {
	switch {
	case w.inner == nil:
		return w.Conn.Read(p)
	case len(w.early) > 0:
		n := copy(p, w.early)
		if w.early = w.early[n:]; len(w.early) == 0 {
			w.early = nil
		}
		return n, nil
	case w.dry:
		return 0, errNoRecord
	}
	n, err := w.inner.recv(p)
	w.dry = err == errWouldBlock
	switch {
	case n > 0: // an end is reported again by the next call
		return n, nil
	case w.dry:
		return 0, errNoRecord
	}
	return 0, err
}

func (w *wire) Write(p []byte) (int, error) {
	if w.inner == nil {
		return w.Conn.Write(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlog.Pending() > maxBacklog {
		return 0, errors.New("netpoll: the peer does not read its TLS records")
	}
	if w.ending {
		w.trailer += len(p)
	}
	return copy(w.backlog.Extend(len(p)), p), nil
}

// Close is how crypto/tls cancels a handshake.
func (w *wire) Close() error {
	w.owner().closeWith(fmt.Errorf("TLS handshake: %w", os.ErrDeadlineExceeded))
	return nil
}

// SetWriteDeadline ignores the deadlines that crypto/tls sets around close_notify.
func (w *wire) SetWriteDeadline(time.Time) error { return nil }

// flush passes the backlog on, and returns nil if the kernel has it all.
func (w *wire) flush(more bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.err == nil {
		head, offset := w.backlog.Front()
		n, err := w.inner.send(head, offset, more)
		w.backlog.Discard(n)
		switch {
		case mustWait(err):
			return err
		case err != nil:
			w.err = err
		case w.backlog.Empty() && w.shutNext:
			w.shutNext = false
			_ = w.inner.closeWrite() // close_notify has marked the end already
		case w.backlog.Empty():
			return nil
		}
	}
	return w.err
}
