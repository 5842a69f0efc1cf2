//go:build linux || darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import "syscall"

// ListenerOptions give a TCP listener's connections the options that package net
// would, except where the user has set one on the listening socket. They are put
// on that socket, so that inheriting them costs a connection nothing.
type ListenerOptions struct {
	known     bool       // they have been chosen, and setting them on the listener has been tried
	refused   TCPOptions // all of them, if the listener would not take them
	inherited bool       // an accepted socket has come with them, so later ones will
}

// Known reports whether the options have been chosen.
func (o *ListenerOptions) Known() bool { return o.known }

// UseDefaults chooses package net's defaults.
func (o *ListenerOptions) UseDefaults(listener syscall.RawConn) {
	_ = listener.Control(func(fd uintptr) {
		users, _ := ChangedTCPOptions(int(fd))
		o.put(int(fd), DefaultTCPOptions().With(users))
	})
}

// Learn follows an Accept by package net, which overwrites the socket's options.
// Until the listener's are chosen, it takes them from that socket. It always
// restores those that the user has set on the listener.
func (o *ListenerOptions) Learn(listener syscall.RawConn, accepted syscall.Conn) {
	_ = WithDescriptor(accepted, func(socket uintptr) error {
		return Control(listener, func(fd uintptr) error {
			if o.known {
				options := o.refused
				if options == nil {
					options = TCPOptionsOf(int(fd)) // afresh, as the user may have changed some
				}
				_, err := options.Apply(int(socket))
				return err
			}
			// Some systems refuse options after a reset, so only a live socket is a guide.
			sample := TCPOptionsOf(int(socket))
			users, err := ChangedTCPOptions(int(fd))
			if err == nil && IsConnected(int(socket)) {
				o.put(int(fd), sample.With(users))
			}
			_, err = users.Apply(int(socket))
			return err
		})
	})
}

func (o *ListenerOptions) put(listener int, options TCPOptions) {
	o.known = true
	if _, err := options.Apply(listener); err != nil {
		o.refused = options
	}
}

// PassOn makes up for what a socket has not inherited: it may have been queued
// before the listener had its options, and not every system copies them all.
// Setting one fails only if the peer has reset already.
func (o *ListenerOptions) PassOn(listener, socket int) {
	if o.refused != nil {
		_, _ = o.refused.Apply(socket)
	} else if !o.inherited {
		o.inherited, _ = TCPOptionsOf(listener).Apply(socket)
	}
}
