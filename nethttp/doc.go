// Package nethttp runs an [http.Server] so that a quiet keep-alive connection
// holds no goroutine and no buffer.
//
//	err := nethttp.Serve(server, ln) // in place of server.Serve(ln)
//
// Package net/http still parses every request and writes every reply. When an
// HTTP/1 connection has been idle for a moment it rests: net/http is told that
// the connection has ended, and lets go of it, while a netpoll poller goes on
// watching the socket. When bytes come, net/http is given the connection again.
//
// The server's timeouts, hooks and methods work as they do on package net, and
// the hooks hear of each real connection once. HTTP/2 connections work, and do
// not rest. Nor does a connection that has yet to send its first request.
//
// The moment is about 10 ms at first. It grows to under a second for a connection
// that keeps sending requests, for which resting would only cost time.
//
// # What a program can notice
//
//   - The first call for a server wraps its Handler, ConnState, ConnContext and
//     BaseContext fields, for good. Set them before that call, and do not make it
//     while the server is serving some other way.
//   - A connection is a [netpoll.Connection], and not a *net.TCPConn. So after
//     Hijack it can be given a handler, or go to [netpoll.Adopt], and hold no goroutine.
//     It is a syscall.Conn, whose Control reaches the socket's options and the peer's credentials.
//   - A *net.TCPConn or *net.UnixConn is taken over as by [netpoll.Adopt], so a
//     listener that keeps what it has accepted can no longer use or close that.
//   - Under [ServeTLS] the hooks get a *tls.Conn, as ever. Hijack gives a type that
//     embeds that *tls.Conn, and so has its methods.
//   - An HTTP/2 client whose handshake ends after Shutdown has begun is not served.
//   - Input is read ahead of the handler, by up to 1 MiB.
//
// # Why no request is lost
//
// Whatever net/http has read and not yet acted on is lost when it lets go. So a
// connection rests only from within a Read of which three things are known:
//
//  1. The last request is over. Package net/http has reported StateIdle, which it
//     does once the reply is flushed, the body is consumed and its background read
//     has returned.
//  2. The parser has not begun on the next one. After StateIdle net/http sets the
//     idle deadline, waits for input without consuming any, and sets the header
//     deadline before it parses. It sets both even where they are zero. So a Read
//     belongs to that wait if exactly one read deadline has been set since StateIdle.
//     Nothing else would tell: the parser can take whole lines of a pipelined request
//     out of the buffer, and ask for more, while the state is still StateIdle.
//  3. The read buffer is empty. A bufio.Reader reads into the space behind the bytes
//     that it holds, and this Read is into the very start of its buffer, where the
//     connection's first Read went. A byte from the background read is no exception,
//     since net/http moves it to the buffer before it reads the connection again.
//
// If that Read then gets nothing, net/http holds nothing. Whatever else a program
// does, such as setting a deadline itself, can only keep a connection awake. Under
// TLS the Read in question is one of plain text, and the tls.Conn, with any part of
// a record that it holds, is kept throughout.
//
// These are facts about how net/http is written, and not promises of its API, so
// they are also checked as the program runs. Before any connection rests, the server
// is given one in memory that stops within a request in both of the ways above. Unless
// the rule tells those from a true pause, no connection rests, and the server logs why.
//
// # How a connection resumes
//
// A new connection differs from an idle one in which timeout applies, in how
// Shutdown treats it, and in what may come before a request. So a connection that
// resumes begins with a primer: a request of this package's own, which reaches no
// handler or hook and whose reply is dropped. That leaves net/http just where it was.
package nethttp
