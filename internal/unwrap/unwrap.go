// Package unwrap finds a value inside a user's wrapper of it. It goes by the
// wrapper's fields, because a mock may fail its test, or panic, when a method is called.
package unwrap

import (
	"net"
	"reflect"
	"sync"
)

// A Finder looks for a T, which implements the interface I. The zero Finder is ready.
type Finder[T, I any] struct {
	layouts sync.Map // from reflect.Type to layout
}

// A layout says where a struct type keeps a connection.
type layout struct {
	inner     int  // the index of the embedded one, or -1
	delegates bool // a named field is an I
}

// Find follows the Is and connections that wrapper embeds, one inside the other, to a T.
// It also reports whether a struct on the way has an I in a named field.
func (f *Finder[T, I]) Find(wrapper any) (found *T, delegates bool) {
	const maxSteps = 64 // a wrapper may embed itself
	want, v := reflect.TypeOf(found).Elem(), reflect.ValueOf(wrapper)
	for step := 0; step < maxSteps; step++ {
		switch kind := v.Kind(); {
		case kind == reflect.Pointer || kind == reflect.Interface:
			v = v.Elem()
		case kind != reflect.Struct:
			return nil, delegates
		case v.Type() == want && v.CanAddr():
			return (*T)(v.Addr().UnsafePointer()), delegates // Interface would refuse an unexported field
		default:
			l := f.layoutOf(v.Type())
			if delegates = delegates || l.delegates; l.inner < 0 {
				return nil, delegates
			}
			v = v.Field(l.inner)
		}
	}
	return nil, delegates
}

func (f *Finder[T, I]) layoutOf(t reflect.Type) layout {
	if known, ok := f.layouts.Load(t); ok {
		return known.(layout)
	}
	l := layout{inner: -1}
	for i := 0; i < t.NumField(); i++ {
		switch field := t.Field(i); {
		case !field.Anonymous:
			l.delegates = l.delegates || implements[I](field.Type)
		case implements[I](field.Type), l.inner < 0 && implements[net.Conn](field.Type):
			l.inner = i
		}
	}
	f.layouts.Store(t, l)
	return l
}

func implements[I any](t reflect.Type) bool {
	methods := reflect.TypeOf((*I)(nil)).Elem()
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}
