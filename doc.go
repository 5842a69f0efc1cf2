// Package netpoll is a reactor networking library, and a drop-in replacement
// for github.com/cloudwego/netpoll.
//
// A pool of pollers reads ready sockets into zero-copy linked buffers and hands
// them to worker goroutines, so an idle connection holds no goroutine and no
// buffer. A server gives [NewEventLoop] an [OnRequest] handler and calls Serve;
// a client calls [Dial]. Both then use a [Connection], through its [Reader] and
// [Writer] or as a plain [net.Conn].
//
// Importing the package starts no goroutine and opens no descriptor.
//
// Two build tags change it. netpoll_portable selects, on any system, the backend
// on package net that Windows uses. netpoll_debug fills released memory with
// 0xDD, which exposes a slice that is used after Release.
package netpoll
