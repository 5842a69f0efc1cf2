package testkit

import (
	"net"
	"sync"
	"testing"
)

// AcceptWith returns ln with another Accept method.
func AcceptWith(ln net.Listener, accept func() (net.Conn, error)) net.Listener {
	return acceptFuncListener{ln, accept}
}

// WrappingListener returns a TCP listener that passes each connection through wrap.
func WrappingListener(tb testing.TB, wrap func(net.Conn) net.Conn) net.Listener {
	tb.Helper()
	ln := ListenNet(tb, "tcp")
	return AcceptWith(ln, func() (net.Conn, error) {
		c, err := ln.Accept()
		if err != nil {
			return nil, err
		}
		return wrap(c), nil
	})
}

type acceptFuncListener struct {
	net.Listener
	accept func() (net.Conn, error)
}

func (l acceptFuncListener) Accept() (net.Conn, error) { return l.accept() }

// MemoryListener returns a listener with no socket behind its connections, and a way to dial it.
func MemoryListener(t *testing.T) (net.Listener, func() net.Conn) {
	ln := &pipeListener{arrivals: make(chan net.Conn, 8), closed: make(chan struct{})}
	return ln, func() net.Conn {
		client, server := net.Pipe()
		t.Cleanup(func() { _ = client.Close() })
		ln.arrivals <- server
		return client
	}
}

type pipeListener struct {
	arrivals chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.arrivals:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}
