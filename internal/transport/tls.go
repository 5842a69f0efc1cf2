package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"syscall"

	"github.com/netpoll/netpoll/internal/block"
)

// TLS is an [Upper] layer that encrypts. It works on the goroutine that calls it,
// pollers included, since the wire beneath crypto/tls never blocks.
type TLS struct {
	conn    *tls.Conn
	wire    wire
	tickets *tickets // nil unless this is a client with a session cache
}

const (
	// sealSize is how much plain text is encrypted ahead of what the kernel takes.
	sealSize = 64 << 10
	// recordSize is the most plain text in a record.
	recordSize = 16 << 10
	// recordsPerRead keeps a flood of tiny records from holding the poller.
	recordsPerRead = 64
)

// A Plain is the connection that a handshake runs over. Its Read is not used.
type Plain interface {
	net.Conn
	// Await is from.Recv, except that it waits for a byte or for the end of the input.
	Await(from Layer, p []byte) (int, error)
}

// Handshake puts TLS on top of inner, from which early has been read already. It
// blocks in plain's methods, as crypto/tls cannot resume a handshake that has met a
// layer that would block. If ctx ends first, it closes plain. The result is of no
// use until Start. A client's config is cloned.
func Handshake(ctx context.Context, plain Plain, inner Layer, early []byte, config *tls.Config, client bool) (*TLS, error) {
	t := &TLS{wire: wire{Plain: plain, inner: inner, handshaking: true, early: early}}
	if client {
		config = config.Clone()
		config.Renegotiation = tls.RenegotiateNever // it is a handshake inside Read, which cannot wait here
		t.conn = tls.Client(&t.wire, config)
	} else {
		t.conn = tls.Server(&t.wire, config)
	}
	if err := t.conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if client {
		t.tickets = interceptTickets(config)
	}
	return t, nil
}

// Start moves t from the connection that did the handshake to the layer beneath that.
func (t *TLS) Start(owner Owner) {
	if t.wire.handshaking = false; t.tickets != nil {
		t.tickets.owner = owner
	}
}

// ConnectionState returns the details of the session.
func (t *TLS) ConnectionState() tls.ConnectionState { return t.conn.ConnectionState() }

// Recv implements [Layer].
func (t *TLS) Recv(p []byte) (n int, err error) {
	if t.tickets.withholding() {
		return t.tickets.takeInput(p)
	}
	w := &t.wire
	w.dry = false
	for records := 0; records < recordsPerRead && n < len(p) && err == nil; records++ {
		var more int
		more, err = t.conn.Read(p[n:])
		n += more
	}
	sendErr := w.flush(false) // reading may have queued an alert or a key update
	if (err == io.EOF || err == io.ErrUnexpectedEOF) && errors.Is(sendErr, syscall.ECONNRESET) {
		err = sendErr // the kernel reports a reset once, and a send has taken it
	}
	if err == errNoRecord {
		if err = ErrWouldBlock; !w.dry { // crypto/tls has kept the error, and will never read again
			err = errors.New("netpoll: TLS cannot resume an interrupted read")
		}
	}
	if t.tickets.arrived() {
		t.tickets.store(p[:n], err)
		return 0, ErrWouldBlock
	}
	return n, err
}

// Interest implements [Upper].
func (t *TLS) Interest(want Readiness) Readiness {
	if t.tickets != nil && t.tickets.storing.Load() {
		want &^= Readable
	}
	return want
}

// Send implements [Layer].
func (t *TLS) Send(head *block.Block, offset int, cork bool) (int, error) {
	if err := t.wire.flush(false); err != nil || head == nil {
		return 0, err
	}
	plain := head.Bytes()[offset:]
	if head.Next != nil && len(plain) < recordSize { // or each small block would be a record
		all := block.Join(head, offset, sealSize)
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
	return n, t.wire.flush(cork)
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

// CloseWrite sends close_notify, and then ends the output of the layer beneath.
func (t *TLS) CloseWrite() error {
	w := &t.wire
	w.mu.Lock()
	w.ending = true
	w.mu.Unlock()
	err := t.conn.CloseWrite()
	w.mu.Lock()
	w.shutNext = true
	w.mu.Unlock()
	_ = w.flush(false) // the next Send goes on with it
	return err
}

// Undelivered implements [Layer].
func (t *TLS) Undelivered(beforeReset bool) Undelivered {
	w := &t.wire
	w.mu.Lock()
	defer w.mu.Unlock()
	out := w.inner.Undelivered(beforeReset)
	out.Ours += w.queued
	inKernel := max(w.trailer-out.Ours, 0)
	out.Ours, out.Kernels = max(out.Ours-w.trailer, 0), max(out.Kernels-inKernel, 0)
	return out
}
