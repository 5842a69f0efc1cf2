package nethttp

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll"
)

// A socket is a netpoll connection, with the methods that net/http and hijackers look for.
type socket interface {
	netpoll.Connection
	io.ReaderFrom
	io.WriterTo
	CloseWrite() error
	Fd() int
}

// A phase says who has a connection. They follow each other in a circle, which released ends.
type phase = uint32

const (
	awake    phase = iota // net/http has it
	leaving               // net/http has been told that it has ended, and is letting go
	resting               // only the poller has it
	resuming              // net/http is yet to finish with the primer
	released              // it is hijacked or closed
)

// A conn is one real connection, which net/http takes for a new one after each
// rest. This file has what it does while net/http has it, and rest.go the remainder.
type conn struct {
	socket
	host   *host
	secure *secureConn     // nil for plain HTTP
	ctx    context.Context // what the user's ConnContext gave; set before the first request

	mu           sync.Mutex
	phase        atomic.Uint32 // changes under mu
	afterPost    atomic.Bool   // the latest request was a POST
	proof        proof
	deadline     time.Time   // for reads, as last set from outside
	idleDeadline time.Time   // what that was when the connection left, until it has resumed
	idleTimer    *time.Timer // for idleDeadline, while resting
	restedAt     time.Duration
	primerRead   uint8 // how much of the primer net/http has
	briefRests   uint8 // how many in a row
	hasRested    bool
	ignoreClose  bool // the next Close is net/http letting go
}

// forServer returns the value by which net/http knows c.
func (c *conn) forServer() net.Conn {
	if c.secure != nil {
		return c.secure
	}
	return c
}

// forUser returns the value by which the user's hooks know c.
func (c *conn) forUser() net.Conn {
	if c.secure != nil {
		return c.secure.Conn
	}
	return c
}

// stream returns what carries the plain text.
func (c *conn) stream() net.Conn {
	if c.secure != nil {
		return c.secure.Conn
	}
	return c.socket
}

// BareConnection lets [netpoll.Adopt] and io.Copy treat a hijacked connection as the socket that it is.
func (c *conn) BareConnection() netpoll.Connection { return c.socket }

// Under TLS, Read, Write and Close are called by the tls.Conn, and it is the
// secureConn above that calls read, write and close.

func (c *conn) Read(p []byte) (int, error) {
	if c.secure != nil {
		return c.socket.Read(p)
	}
	return c.read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if c.secure != nil {
		return c.socket.Write(p)
	}
	return c.write(p)
}

func (c *conn) Close() error {
	if c.secure != nil {
		return c.socket.Close()
	}
	return c.close()
}

func (c *conn) read(p []byte) (int, error) {
	c.mu.Lock()
	holdsNothing := c.phase.Load() != released && c.proof.noteRead(p)
	if primer := c.unreadPrimer(); primer != "" {
		n := copy(p, primer)
		c.primerRead += uint8(n)
		c.mu.Unlock()
		return n, nil
	}
	mayRest := holdsNothing && c.limitWait()
	c.mu.Unlock()

	n, err := c.stream().Read(p)
	if !mayRest {
		return n, err
	}
	c.mu.Lock()
	_ = c.socket.SetReadDeadline(c.deadline) // it never fails
	c.mu.Unlock()
	switch {
	case err == nil || !errors.Is(err, os.ErrDeadlineExceeded):
		return n, err
	case n > 0:
		return n, nil
	case c.leave():
		return 0, io.EOF
	}
	return c.stream().Read(p)
}

// limitWait has the next read time out when the connection is due to rest, unless
// its deadline comes first. The caller holds mu.
func (c *conn) limitWait() bool {
	limit := time.Now().Add(c.patience())
	if !c.deadline.IsZero() && c.deadline.Before(limit) {
		return false
	}
	return c.socket.SetReadDeadline(limit) == nil
}

func (c *conn) write(p []byte) (int, error) {
	if c.phase.Load() == resuming { // this is the reply to the primer
		return len(p), nil
	}
	return c.stream().Write(p)
}

// close ignores one call for each rest. If someone else's call comes just then,
// it does not matter which of the two is the one to close the connection.
func (c *conn) close() error {
	c.mu.Lock()
	ignore := c.ignoreClose
	c.ignoreClose = false
	c.mu.Unlock()
	if ignore {
		return nil
	}
	return c.stream().Close()
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.proof.noteReadDeadline()
	switch phase := c.phase.Load(); {
	case phase == leaving || phase == resting:
		c.idleDeadline = t
		c.setIdleTimer()
	case phase == resuming && c.proof.step == awaitingRequest:
		t = c.idleDeadline // the primer must not extend it
		c.phase.Store(awake)
	}
	c.deadline = t
	return c.socket.SetReadDeadline(t)
}

// noteState passes on to the user what is true of the real connection.
func (c *conn) noteState(state http.ConnState) {
	switch phase := c.phase.Load(); {
	case c.secure != nil && c.secure.handedOver.Load():
		return
	case phase == leaving:
		c.rest()
		return
	case state == http.StateClosed || state == http.StateHijacked:
		c.mu.Lock()
		c.phase.Store(released)
		c.proof = proof{}
		c.mu.Unlock()
		c.host.report(c.forUser(), state)
	case phase != resuming:
		c.host.report(c.forUser(), state)
	}

	switch {
	case state == http.StateActive && c.phase.Load() == awake && c.afterPost.Load():
		c.afterPost.Store(false) // here, as not every request reaches noteRequest
	case state == http.StateIdle:
		c.mu.Lock()
		c.proof.noteIdle() // after the user's hook, which may set a deadline
		c.mu.Unlock()
	}
}

// noteRequest comes before the user's handler.
func (c *conn) noteRequest(r *http.Request) {
	if r.Method == http.MethodPost {
		c.afterPost.Store(true)
	}
	if r.TLS == nil && c.secure != nil { // older versions of net/http ask only a *tls.Conn
		state := c.secure.ConnectionState()
		r.TLS = &state
	}
}
