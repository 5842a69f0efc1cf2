//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"syscall"

	"github.com/netpoll/netpoll/internal/sys"
)

// listenerOptions give a TCP listener's connections the options that package net
// would, except where the user has set one on the listening socket. They are put
// on that socket, so that inheriting them costs a connection nothing.
type listenerOptions struct {
	known     bool           // they have been put on the listener
	refused   sys.TCPOptions // unless it would not take them
	inherited bool           // an accepted socket has come with them, so later ones will
	users     sys.TCPOptions // those that the user had set
}

// useDefaults chooses package net's defaults.
func (o *listenerOptions) useDefaults(listener syscall.RawConn) {
	_ = listener.Control(func(fd uintptr) {
		users, _ := sys.ChangedTCPOptions(int(fd))
		o.put(int(fd), sys.DefaultTCPOptions().With(users))
	})
}

// learn takes the options from a socket that package net has accepted, if they
// are not known yet, and gives it back those of the user's that net overwrote.
func (o *listenerOptions) learn(listener syscall.RawConn, accepted syscall.Conn) {
	_ = withDescriptor(accepted, func(socket uintptr) error {
		if !o.known {
			_ = control(listener, func(fd uintptr) (err error) {
				// Some systems refuse options after a reset, so only a live socket is a guide.
				sample := sys.TCPOptionsOf(int(socket))
				if o.users, err = sys.ChangedTCPOptions(int(fd)); err == nil && sys.IsConnected(int(socket)) {
					o.put(int(fd), sample.With(o.users))
				}
				return err
			})
		}
		_, err := o.users.Apply(int(socket))
		return err
	})
}

func (o *listenerOptions) put(listener int, options sys.TCPOptions) {
	o.known = true
	if _, err := options.Apply(listener); err != nil {
		o.refused = options
	}
}

// passOn makes up for what a socket has not inherited: it may have been queued
// before the listener had its options, and not every system copies them all.
// Setting one fails only if the peer has reset already.
func (o *listenerOptions) passOn(listener, socket int) {
	if o.refused != nil {
		_, _ = o.refused.Apply(socket)
	} else if !o.inherited {
		o.inherited, _ = sys.TCPOptionsOf(listener).Apply(socket)
	}
}
