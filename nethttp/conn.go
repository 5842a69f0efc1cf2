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
	"syscall"
	"time"

	"github.com/netpoll/netpoll"
)

// A socket is a netpoll connection, with the methods that net/http and hijackers look for.
type socket interface {
	netpoll.Connection
	io.ReaderFrom
	io.WriterTo
	syscall.Conn
	CloseWrite() error
	Fd() int
}

// A phase says who has a connection. It goes through the first five again for each rest.
type phase = uint32

const (
	awake    phase = iota // net/http has it
	leaving               // net/http has been told that it has ended, and is yet to close it
	left                  // net/http has closed it, as it thinks, and is yet to report that
	resting               // only the poller has it
	resuming              // net/http is yet to finish with the primer
	released              // it is hijacked or closed
)

// A conn is one real connection, which net/http takes for a new one after each
// rest. This file has what it does while net/http has it, and rest.go the remainder.
// It is part of what every idle client costs, and exactly fills a size class.
type conn struct {
	socket
	*setup

	// These are guarded by the host's lock. Whoever sets idleDeadline holds mu as well.
	idleDeadline instant // what deadline was when the connection left
	place        int32   // one more than its index among the members, or zero

	phase atomic.Uint32 // changes under mu

	mu         sync.Mutex
	proof      proof
	deadline   instant // for reads; the socket is given it only when that matters
	restedAt   tick
	readers    uint8 // the calls of read that are in progress
	primerRead uint8 // how much of the primer net/http has
	briefRests uint8 // how many there have been in a row
	streak     uint8 // how many requests there have been since the last rest
	afterPost  bool  // the latest request was a POST
	hasRested  bool
}

// A setup is the part of a conn that is fixed before its first request. Without
// TLS or a ConnContext, all the connections of a listener share one.
type setup struct {
	host   *host
	secure *secureConn     // nil for plain HTTP
	ctx    context.Context // what the server's ConnContext gave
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

// Under TLS these methods are called by the tls.Conn, and go straight to the socket.
// Then it is the secureConn that calls read and close, and that ignores the primer's reply.

func (c *conn) Read(p []byte) (int, error) {
	if c.secure != nil {
		return c.socket.Read(p)
	}
	return c.read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if c.secure == nil && c.inPrimer() {
		return len(p), nil
	}
	n, err := c.socket.Write(p)
	return n, c.opError("write", err)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	if c.secure == nil && c.inPrimer() {
		return nil
	}
	return c.socket.SetWriteDeadline(t)
}

func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	n, err := c.socket.ReadFrom(r)
	return n, c.opError("readfrom", err)
}

// opError gives an error the type that it has on package net, by which programs tell that a client has left.
func (c *conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	wrapped := &net.OpError{Op: op, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	if wrapped.Source != nil {
		wrapped.Net = wrapped.Source.Network()
	}
	return wrapped
}

func (c *conn) Close() error {
	if c.secure != nil {
		return c.socket.Close()
	}
	return c.close()
}

// read is net/http's Read. Between two requests it waits only for a while, and then begins a rest.
func (c *conn) read(p []byte) (int, error) {
	c.mu.Lock()
	holdsNothing := c.phase.Load() != released && c.proof.noteRead(p)
	if primer := c.unreadPrimer(); primer != "" {
		n := copy(p, primer)
		c.primerRead += uint8(n)
		c.mu.Unlock()
		return n, nil
	}
	if c.deadline == longAgo && c.mayDelayDeadline() { // as a rule, the background read is called off before it begins
		c.mu.Unlock()
		return 0, os.ErrDeadlineExceeded
	}
	limit := c.deadline
	if holdsNothing {
		limit = min(limit, now()+instant(c.patience()))
	}
	mayRest := limit != c.deadline
	n, err := c.readUntil(p, limit)
	switch {
	case err == nil || !mayRest || !errors.Is(err, os.ErrDeadlineExceeded):
		return n, err
	case n > 0:
		return n, nil
	case c.leave():
		return 0, io.EOF
	}
	c.mu.Lock()
	return c.readUntil(p, c.deadline)
}

// readUntil is called with mu held, and releases it.
func (c *conn) readUntil(p []byte, limit instant) (int, error) {
	if c.phase.Load() == released { // the socket has the deadline, unless a hijacker has given it a timeout
		c.mu.Unlock()
		return c.stream().Read(p)
	}
	c.applyDeadline(limit)
	c.readers++
	c.mu.Unlock()

	n, err := c.stream().Read(p)

	c.mu.Lock()
	if c.readers--; limit != c.deadline && !c.mayDelayDeadline() {
		c.applyDeadline(c.deadline)
	}
	c.mu.Unlock()
	return n, err
}

// mayDelayDeadline reports whether the socket is not being read, and will only be read
// through read. Of the six deadlines that net/http sets for a request, most govern no read.
func (c *conn) mayDelayDeadline() bool {
	return c.readers == 0 && c.secure == nil && c.phase.Load() != released
}

func (c *conn) applyDeadline(at instant) {
	_ = c.socket.SetReadDeadline(at.time()) // it never fails
}

// close ignores one call for each rest. If someone else's call comes just then,
// it does not matter which of the two is the one to close the connection.
func (c *conn) close() error {
	c.mu.Lock()
	ignore := c.phase.CompareAndSwap(leaving, left)
	c.mu.Unlock()
	if ignore {
		return nil
	}
	return c.stream().Close()
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline also shows the proof how far net/http has come.
func (c *conn) SetReadDeadline(t time.Time) error {
	at := instantOf(t)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.proof.noteReadDeadline()
	switch phase := c.phase.Load(); {
	case phase == leaving || phase == left || phase == resting:
		c.host.setIdleDeadline(c, at)
	case phase == resuming && c.proof.step == awaitingRequest: // net/http is back where it was
		at = c.idleDeadline
		c.phase.Store(awake)
	}
	if c.deadline = at; !c.mayDelayDeadline() {
		c.applyDeadline(at)
	}
	return nil
}

// noteState passes on to the user what is true of the real connection.
func (c *conn) noteState(state http.ConnState) {
	switch phase := c.phase.Load(); {
	case c.secure != nil && c.secure.handedOver.Load():
	case phase == left:
		c.rest()
	case state == http.StateClosed || state == http.StateHijacked:
		c.release()
		c.host.report(c.forUser(), state)
	case phase != resuming:
		c.host.report(c.forUser(), state)
		c.follow(state) // after the user's hook, which may set a deadline
	case state == http.StateIdle:
		c.follow(state)
	}
}

func (c *conn) follow(state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state {
	case http.StateNew:
		c.proof = proof{} // the hooks may have read the connection, into a buffer of their own
	case http.StateActive:
		c.afterPost = false // here, as not every request reaches noteRequest
		c.streak = min(c.streak+1, maxStreak)
	case http.StateIdle:
		c.proof.noteIdle()
	}
}

func (c *conn) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase.Store(released)
	c.proof = proof{}
	c.applyDeadline(c.deadline)
}

// noteRequest comes before the user's handler.
func (c *conn) noteRequest(r *http.Request) {
	if r.Method == http.MethodPost {
		c.mu.Lock()
		c.afterPost = c.afterPost || c.phase.Load() == awake // a program can call its server's Handler at any time
		c.mu.Unlock()
	}
	if r.TLS == nil && c.secure != nil { // older versions of net/http ask only a *tls.Conn
		state := c.secure.ConnectionState()
		r.TLS = &state
	}
}
