package netpoll

import (
	"net"
	"reflect"
	"sync"
)

// This file finds a connection inside a user's wrapper. It goes by the wrapper's
// fields, because a mock may fail its test, or panic, when a method is called.

// coreOf returns the connection behind c, or nil if c is not this package's.
func coreOf(c Connection) *connection {
	if core, ok := ourOwn(c); ok {
		return core
	}
	core, delegates := embedded[connection](c)
	if core == nil && delegates {
		// A named field may be any other connection, such as the carrier of a
		// multiplexed stream. It stands for c only if c hands out its Writer.
		if w, ok := c.Writer().(interface{ core() *connection }); ok {
			return w.core()
		}
	}
	return core
}

// ourOwn is coreOf for a value that must not be a wrapper, as that may add
// something to Read or Write.
func ourOwn(value any) (*connection, bool) {
	switch c := value.(type) {
	case *connection:
		return c, true
	case *TCPConnection:
		return c.core(), true
	case *UnixConnection:
		return c.core(), true
	}
	return nil, false
}

// embedded follows the connections that conn embeds, one inside the other, to a T.
// It also reports whether a struct on the way has a Connection in a named field.
func embedded[T any](conn net.Conn) (found *T, delegates bool) {
	const maxSteps = 64 // a wrapper may embed itself
	want, v := reflect.TypeOf(found).Elem(), reflect.ValueOf(conn)
	for step := 0; step < maxSteps; step++ {
		switch kind := v.Kind(); {
		case kind == reflect.Pointer || kind == reflect.Interface:
			v = v.Elem()
		case kind != reflect.Struct:
			return nil, delegates
		case v.Type() == want && v.CanAddr():
			return (*T)(v.Addr().UnsafePointer()), delegates // Interface would refuse an unexported field
		default:
			l := layoutOf(v.Type())
			if delegates = delegates || l.delegates; l.inner < 0 {
				return nil, delegates
			}
			v = v.Field(l.inner)
		}
	}
	return nil, delegates
}

// A layout says where a struct type keeps a connection.
type layout struct {
	inner     int  // the index of the embedded one, or -1
	delegates bool // a named field is a Connection
}

var layouts sync.Map // from reflect.Type to layout

func layoutOf(t reflect.Type) layout {
	if known, ok := layouts.Load(t); ok {
		return known.(layout)
	}
	l := layout{inner: -1}
	for i := 0; i < t.NumField(); i++ {
		switch field := t.Field(i); {
		case !field.Anonymous:
			l.delegates = l.delegates || implements[Connection](field.Type)
		case implements[Connection](field.Type), l.inner < 0 && implements[net.Conn](field.Type):
			l.inner = i
		}
	}
	layouts.Store(t, l)
	return l
}

func implements[I any](t reflect.Type) bool {
	methods := reflect.TypeOf((*I)(nil)).Elem()
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}
