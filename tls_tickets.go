package netpoll

import (
	"bytes"
	"crypto/tls"
	"time"
)

// A tickets stands in for a client's session cache once the handshake is over.
// TLS 1.3 sends session tickets among the data, so crypto/tls stores them from
// inside Read, which runs on a poller. This passes them to the user's cache on a
// goroutine, and holds the input back meanwhile: as with a tls.Conn, whoever
// has read a reply can count on the tickets before it being in the cache.
//
// The connection's lock guards it. A nil *tickets never has any.
type tickets struct {
	tls.ClientSessionCache
	unstored []ticket
	input    []byte // the result of the read that met them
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

// arrived reports whether some have yet to reach the user's cache.
func (t *tickets) arrived() bool { return t != nil && t.unstored != nil }

// store keeps the result of a read, starts storing the tickets, and has c read again afterwards.
func (t *tickets) store(c *connection, input []byte, err error) {
	if t.input = bytes.Clone(input); err != errWouldBlock {
		t.inputErr = err
	}
	go func() {
		defer func() { // deferred, as the cache may call runtime.Goexit
			c.mu.Lock()
			t.unstored = nil
			c.receive()
			c.unlock()
		}()
		c.protect(func() {
			for _, ticket := range t.unstored {
				t.ClientSessionCache.Put(ticket.key, ticket.session)
			}
		})
	}()
}

// holdInput reports whether takeInput must take the place of a read.
func (t *tickets) holdInput() bool {
	return t != nil && (t.unstored != nil || len(t.input) > 0 || t.inputErr != nil)
}

func (t *tickets) takeInput(p []byte) (int, error) {
	if t.arrived() {
		return 0, errWouldBlock
	}
	n := copy(p, t.input)
	if t.input = t.input[n:]; len(t.input) > 0 {
		return n, nil
	}
	t.input = nil
	return n, t.inputErr
}
