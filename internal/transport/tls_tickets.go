package transport

import (
	"bytes"
	"crypto/tls"
	"sync/atomic"
	"time"
)

// A tickets stands in for a client's session cache once the handshake is over.
// TLS 1.3 sends session tickets among the data, so crypto/tls stores them from
// inside Read, which runs on a poller. This passes them to the user's cache on a
// goroutine, and withholds the input meanwhile: as with a tls.Conn, whoever
// has read a reply can count on the tickets before it being in the cache.
//
// Only Recv uses it. A nil *tickets never has any.
type tickets struct {
	tls.ClientSessionCache
	owner    Owner
	unstored []ticket
	storing  atomic.Bool // the goroutine has yet to finish
	input    []byte      // the result of the read that met them
	inputErr error
}

type ticket struct {
	key     string
	session *tls.ClientSessionState
}

// interceptTickets takes the user's code out of what config does with a ticket.
// The config must belong to one connection.
func interceptTickets(config *tls.Config) *tickets {
	if config.ClientSessionCache == nil {
		return nil
	}
	if config.Time != nil {
		base, start := config.Time(), time.Now()
		config.Time = func() time.Time { return base.Add(time.Since(start)) }
	}
	t := &tickets{ClientSessionCache: config.ClientSessionCache}
	config.ClientSessionCache = t
	return t
}

func (t *tickets) Put(key string, session *tls.ClientSessionState) {
	t.unstored = append(t.unstored, ticket{key, session})
}

// arrived reports whether the last read met any.
func (t *tickets) arrived() bool { return t != nil && t.unstored != nil }

// store keeps the result of a read, starts storing the tickets, and has the owner read again afterwards.
func (t *tickets) store(input []byte, err error) {
	if t.input = bytes.Clone(input); err != ErrWouldBlock {
		t.inputErr = err
	}
	all := t.unstored
	t.unstored = nil
	t.storing.Store(true)
	go func() {
		defer func() { // deferred, as the cache may call runtime.Goexit
			t.storing.Store(false)
			t.owner.Notice(Readable)
		}()
		t.owner.Protect(func() {
			for _, ticket := range all {
				t.ClientSessionCache.Put(ticket.key, ticket.session)
			}
		})
	}()
}

// withholding reports whether takeInput must take the place of a read.
func (t *tickets) withholding() bool {
	return t != nil && (t.storing.Load() || len(t.input) > 0 || t.inputErr != nil)
}

func (t *tickets) takeInput(p []byte) (int, error) {
	if t.storing.Load() {
		return 0, ErrWouldBlock
	}
	n := copy(p, t.input)
	if t.input = t.input[n:]; len(t.input) > 0 {
		return n, nil
	}
	t.input = nil
	return n, t.inputErr
}
