package test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// An overridingWrapper has a Reader and a Writer of its own.
type overridingWrapper struct{ netpoll.Connection }

func (overridingWrapper) Reader() netpoll.Reader { return netpoll.NewLinkBuffer() }
func (overridingWrapper) Writer() netpoll.Writer { return netpoll.NewLinkBuffer() }

// An alienConnection is a Connection that some other package made.
type alienConnection struct{ netpoll.Connection }

func (alienConnection) Reader() netpoll.Reader { return netpoll.NewLinkBuffer() }

// A strictMock panics on every call.
type strictMock struct{ netpoll.Connection }

// A delegatingWrapper keeps a connection in a named field.
type delegatingWrapper struct {
	strictMock
	inner netpoll.Connection
}

func (w delegatingWrapper) Writer() netpoll.Writer { return w.inner.Writer() }

// A multiplexedStream is carried by a connection, but does not stand for it.
type multiplexedStream struct {
	overridingWrapper
	carrier netpoll.Connection
}

func TestFunctionsSeeThroughWrappers(t *testing.T) {
	type (
		wrapper = func(netpoll.Connection) netpoll.Connection
		nested  struct {
			_ int
			*overridingWrapper
		}
		concrete struct{ *netpoll.TCPConnection }
	)
	for name, wrap := range map[string]wrapper{
		"embedding":  func(c netpoll.Connection) netpoll.Connection { return struct{ netpoll.Connection }{c} },
		"overriding": func(c netpoll.Connection) netpoll.Connection { return overridingWrapper{c} },
		"nested": func(c netpoll.Connection) netpoll.Connection {
			return &nested{overridingWrapper: &overridingWrapper{overridingWrapper{c}}}
		},
		"concrete":   func(c netpoll.Connection) netpoll.Connection { return concrete{c.(*netpoll.TCPConnection)} },
		"delegating": func(c netpoll.Connection) netpoll.Connection { return delegatingWrapper{inner: c} },
	} {
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			wrapped := wrap(c)
			if !testkit.Race {
				assert.Zero(t, testing.AllocsPerRun(100, func() { netpoll.FrameSize(wrapped) }))
			}
			require.NoError(t, netpoll.CloseWrite(wrapped))
			testkit.ExpectRest(t, peer, nil)
			require.NoError(t, c.Close())
			assert.ErrorIs(t, netpoll.CloseCause(wrapped), net.ErrClosed)
		})
	}
}

func TestFunctionsLeaveOtherConnectionsAlone(t *testing.T) {
	carrier, _ := testkit.CheckedPair(t)
	endless := new(strictMock)
	endless.Connection = endless
	for _, c := range []netpoll.Connection{strictMock{}, &strictMock{}, alienConnection{}, endless, multiplexedStream{carrier: carrier}} {
		netpoll.Hold(c)()
		assert.ErrorIs(t, netpoll.CloseWrite(c), netpoll.ErrUnsupported)
		assert.ErrorIs(t, netpoll.CloseCause(c), netpoll.ErrUnsupported)
		assert.Nil(t, netpoll.ShuttingDown(c))
		assert.Zero(t, netpoll.FrameSize(c))
		_, secured := netpoll.ConnectionState(c)
		assert.False(t, secured)
	}
}
