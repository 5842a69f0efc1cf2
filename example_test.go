package netpoll_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"time"

	"github.com/netpoll/netpoll"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// startServer serves on a free loopback port until stop is called.
func startServer(onRequest netpoll.OnRequest, opts ...netpoll.Option) (addr string, stop func()) {
	loop, err := netpoll.NewEventLoop(onRequest, opts...)
	check(err)
	ln, err := netpoll.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(loop.Serve(ln)) }()
	return ln.Addr().String(), func() { check(loop.Shutdown(context.Background())) }
}

// A server that answers each line, and its client.
func Example() {
	loop, err := netpoll.NewEventLoop(func(_ context.Context, c netpoll.Connection) error {
		line, err := c.Reader().Until('\n')
		if err == nil {
			_, err = fmt.Fprintf(c, "hello, %s", line)
		}
		if err != nil {
			return c.Close()
		}
		return c.Reader().Release()
	})
	check(err)
	ln, err := netpoll.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(loop.Serve(ln)) }()

	c, err := netpoll.Dial(context.Background(), "tcp", ln.Addr().String())
	check(err)
	defer c.Close()
	_, err = c.Write([]byte("world\n"))
	check(err)
	reply, err := c.Reader().Until('\n')
	check(err)
	fmt.Printf("%s", reply)

	check(loop.Shutdown(context.Background()))
	// Output: hello, world
}

// A timeout consumes nothing, and leaves the connection usable.
func ExampleDial() {
	addr, stop := startServer(func(_ context.Context, c netpoll.Connection) error {
		_, err := io.CopyN(c, c, int64(c.Reader().Len()))
		return err
	})
	defer stop()

	c, err := netpoll.Dial(context.Background(), "tcp", addr, netpoll.WithReadTimeout(10*time.Millisecond))
	check(err)
	defer c.Close()
	_, err = c.Write([]byte("pi"))
	check(err)
	_, err = c.Reader().Next(4)
	fmt.Println("timed out:", errors.Is(err, os.ErrDeadlineExceeded))

	check(c.SetReadTimeout(0))
	_, err = c.Write([]byte("ng"))
	check(err)
	reply, err := c.Reader().ReadString(4)
	check(err)
	fmt.Println(reply)
	// Output:
	// timed out: true
	// ping
}

// The handler runs once for each frame, however the bytes are split.
func ExampleWithFramer() {
	bodies := make(chan string)
	addr, stop := startServer(func(_ context.Context, c netpoll.Connection) error {
		frame, err := c.Reader().Next(netpoll.FrameSize(c))
		check(err)
		bodies <- string(frame[2:])
		return c.Reader().Release()
	}, netpoll.WithFramer(netpoll.LengthField{Width: 2}))
	defer stop()

	c, err := net.Dial("tcp", addr)
	check(err)
	defer c.Close()
	for _, piece := range []string{"\x00\x03one\x00\x03t", "wo"} {
		_, err = c.Write([]byte(piece))
		check(err)
		fmt.Println(<-bodies)
	}
	// Output:
	// one
	// two
}

func ExampleCloseCause() {
	causes := make(chan error)
	addr, stop := startServer(nil,
		netpoll.WithMaxIdleTime(10*time.Millisecond),
		netpoll.WithOnPrepare(func(c netpoll.Connection) context.Context {
			check(c.AddCloseCallback(func(c netpoll.Connection) error {
				causes <- netpoll.CloseCause(c)
				return nil
			}))
			return context.Background()
		}))
	defer stop()

	c, err := net.Dial("tcp", addr)
	check(err)
	defer c.Close()
	fmt.Println(errors.Is(<-causes, netpoll.ErrMaxIdleTime))
	// Output: true
}

// A handler that lasts as long as its connection finishes when Shutdown begins.
func ExampleShuttingDown() {
	addr, stop := startServer(nil, netpoll.WithOnConnect(func(ctx context.Context, c netpoll.Connection) context.Context {
		defer c.Close()
		fmt.Fprintln(c, "welcome")
		<-netpoll.ShuttingDown(c)
		fmt.Fprintln(c, "goodbye")
		return ctx
	}))

	c, err := net.Dial("tcp", addr)
	check(err)
	defer c.Close()
	_, err = io.CopyN(os.Stdout, c, int64(len("welcome\n")))
	check(err)
	stop()
	rest, err := io.ReadAll(c)
	check(err)
	fmt.Printf("%s", rest)
	// Output:
	// welcome
	// goodbye
}

// Package net/http runs on Listen and DialContext unchanged.
func ExampleListen() {
	ln, err := netpoll.Listen("tcp", "127.0.0.1:0")
	check(err)
	server := &http.Server{Handler: http.NotFoundHandler()}
	defer server.Close()
	go func() { _ = server.Serve(ln) }() // ends with http.ErrServerClosed

	client := &http.Client{Transport: &http.Transport{DialContext: netpoll.DialContext}}
	response, err := client.Get("http://" + ln.Addr().String())
	check(err)
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 404 Not Found
}

// A header is reserved first, and filled in once the body's length is known.
func ExampleLinkBuffer() {
	buf := netpoll.NewLinkBuffer()
	defer buf.Close()
	header, err := buf.Malloc(2)
	check(err)
	_, err = buf.WriteString("hello")
	check(err)
	binary.BigEndian.PutUint16(header, uint16(buf.MallocLen()-len(header)))
	check(buf.Flush())

	frame, err := buf.Next(buf.Len())
	check(err)
	fmt.Printf("%q\n", frame)
	// Output: "\x00\x05hello"
}

// A Slice outlives its source, so a request can go to another goroutine uncopied.
func ExampleReader_slice() {
	buf := netpoll.NewLinkBuffer()
	_, err := buf.WriteString("first second")
	check(err)
	check(buf.Flush())
	request, err := buf.Slice(5)
	check(err)
	check(buf.Close())

	data, err := request.Next(request.Len())
	check(err)
	fmt.Printf("%s\n", data)
	check(request.Release())
	// Output: first
}

// The reply comes from another goroutine, after the client has half-closed.
func ExampleHold() {
	addr, stop := startServer(func(_ context.Context, c netpoll.Connection) error {
		name, err := c.Reader().ReadString(netpoll.FrameSize(c))
		check(err)
		release := netpoll.Hold(c)
		time.AfterFunc(10*time.Millisecond, func() {
			defer release()
			fmt.Fprint(c, "hello, ", name)
		})
		return nil
	}, netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")}))
	defer stop()

	c, err := netpoll.Dial(context.Background(), "tcp", addr)
	check(err)
	defer c.Close()
	fmt.Fprintln(c, "world")
	check(netpoll.CloseWrite(c))
	reply, err := io.ReadAll(c)
	check(err)
	fmt.Printf("%s", reply)
	// Output: hello, world
}

// One sender's datagrams are handled, and answered, in the order of their arrival.
func ExampleWithSenderOrder() {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(err)
	loop := netpoll.NewDatagramLoop(func(_ context.Context, d *netpoll.Datagram) {
		check(d.Reply(d.Data))
	}, netpoll.WithSenderOrder())
	go func() { check(loop.Serve(socket)) }()

	c, err := net.Dial("udp", socket.LocalAddr().String())
	check(err)
	defer c.Close()
	for _, datagram := range []string{"a", "b", "c"} {
		fmt.Fprint(c, datagram)
	}
	replies := make([]byte, 3)
	_, err = io.ReadFull(c, replies)
	check(err)
	fmt.Printf("%s\n", replies)
	check(loop.Shutdown(context.Background()))
	// Output: abc
}

// A handler, its framer and its timeouts need no socket. A test can run the same
// code in synctest.Test, where even a timeout of an hour takes no time.
func ExampleAdopt_testingAHandler() {
	greet := func(_ context.Context, c netpoll.Connection) error {
		name, err := c.Reader().ReadString(netpoll.FrameSize(c))
		if err == nil {
			_, err = fmt.Fprint(c, "hello, ", name)
		}
		return err
	}
	server, client := net.Pipe()
	defer client.Close()
	c, err := netpoll.Adopt(server,
		netpoll.WithOnRequest(greet),
		netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")}),
		netpoll.WithReadTimeout(10*time.Millisecond))
	check(err)

	fmt.Fprint(client, "world\nan unfinished li")
	replies, err := io.ReadAll(client) // until the timeout closes the connection
	check(err)
	fmt.Printf("%s", replies)
	fmt.Println(errors.Is(netpoll.CloseCause(c), netpoll.ErrReadTimeout))
	// Output:
	// hello, world
	// true
}

// An ordinary net/http server upgrades a connection to another protocol, and gives it
// to an EventLoop. Once the http.Handler has returned, the connection holds no goroutine.
func ExampleAdopt() {
	loop, err := netpoll.NewEventLoop(func(_ context.Context, c netpoll.Connection) error {
		name, err := c.Reader().ReadString(netpoll.FrameSize(c))
		check(err)
		fmt.Fprint(c, "hello, ", name)
		return nil
	}, netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")}))
	check(err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		check(err)
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: greetings\r\n\r\n")
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		_, err = netpoll.Adopt(conn, netpoll.WithEventLoop(loop), netpoll.WithInput(early))
		check(err)
	}))
	defer server.Close()

	c, err := net.Dial("tcp", server.Listener.Addr().String())
	check(err)
	defer c.Close()
	fmt.Fprint(c, "GET / HTTP/1.1\r\nHost: example\r\nConnection: Upgrade\r\nUpgrade: greetings\r\n\r\nworld\n")
	r := bufio.NewReader(c)
	response, err := http.ReadResponse(r, nil)
	check(err)
	defer response.Body.Close()
	reply, err := r.ReadString('\n')
	check(err)
	fmt.Print(response.StatusCode, " ", reply)
	check(loop.Shutdown(context.Background()))
	// Output: 101 hello, world
}

// A session begins in the clear, and a command secures it.
func ExampleStartTLS() {
	serverConfig, clientConfig := exampleTLSConfigs()
	addr, stop := startServer(func(ctx context.Context, c netpoll.Connection) error {
		line, err := c.Reader().ReadString(netpoll.FrameSize(c))
		check(err)
		if line == "STARTTLS\n" {
			fmt.Fprintln(c, "go ahead")
			return netpoll.StartTLS(ctx, c, serverConfig) // a failure closes c
		}
		_, secured := netpoll.ConnectionState(c)
		fmt.Fprintln(c, "secured:", secured)
		return nil
	}, netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")}))
	defer stop()

	c, err := netpoll.Dial(context.Background(), "tcp", addr)
	check(err)
	defer c.Close()
	ask := func(command string) {
		fmt.Fprintln(c, command)
		reply, err := c.Reader().Until('\n')
		check(err)
		fmt.Printf("%s", reply)
	}
	ask("STATUS")
	ask("STARTTLS")
	check(netpoll.StartTLS(context.Background(), c, clientConfig))
	ask("STATUS")
	// Output:
	// secured: false
	// go ahead
	// secured: true
}

// exampleTLSConfigs borrows the certificate of package httptest.
func exampleTLSConfigs() (server, client *tls.Config) {
	s := httptest.NewTLSServer(nil)
	defer s.Close()
	roots := x509.NewCertPool()
	roots.AddCert(s.Certificate())
	return &tls.Config{Certificates: s.TLS.Certificates}, &tls.Config{RootCAs: roots, ServerName: "example.com"}
}

// A line of text is followed by frames that state their length.
func ExampleSetFramer() {
	addr, stop := startServer(func(_ context.Context, c netpoll.Connection) error {
		frame, err := c.Reader().ReadString(netpoll.FrameSize(c))
		check(err)
		fmt.Fprintf(c, "%q\n", frame)
		if frame == "BINARY\n" {
			return netpoll.SetFramer(c, netpoll.LengthField{Width: 1})
		}
		return nil
	}, netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")}))
	defer stop()

	c, err := netpoll.Dial(context.Background(), "tcp", addr)
	check(err)
	defer c.Close()
	fmt.Fprint(c, "BINARY\n\x03a\nb\x01c")
	check(netpoll.CloseWrite(c))
	_, err = io.Copy(os.Stdout, c)
	check(err)
	// Output:
	// "BINARY\n"
	// "\x03a\nb"
	// "\x01c"
}

// When the time for a graceful Shutdown runs out, AbortAll resets whoever is left.
func ExampleAbortAll() {
	begun := make(chan struct{})
	loop, err := netpoll.NewEventLoop(func(_ context.Context, c netpoll.Connection) error {
		close(begun)
		_, err := c.Reader().Next(100) // the client never sends that much
		return err
	})
	check(err)
	ln, err := netpoll.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(loop.Serve(ln)) }()
	client, err := net.Dial("tcp", ln.Addr().String())
	check(err)
	defer client.Close()
	fmt.Fprint(client, "half a request")
	<-begun

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	if err := loop.Shutdown(ctx); err != nil {
		fmt.Println(err)
		check(netpoll.AbortAll(loop))
	}
	_, err = io.ReadAll(client)
	fmt.Println("the client sees a failure:", err != nil)
	// Output:
	// context deadline exceeded
	// the client sees a failure: true
}

// Abort tells a client that its reply is incomplete, where Close would end it cleanly.
func ExampleAbort() {
	addr, stop := startServer(func(_ context.Context, c netpoll.Connection) error {
		fmt.Fprint(c, "the first half of a reply, whose source then fails")
		return netpoll.Abort(c)
	})
	defer stop()

	client, err := net.Dial("tcp", addr)
	check(err)
	defer client.Close()
	fmt.Fprint(client, "request")
	_, err = io.ReadAll(client)
	fmt.Println("complete:", err == nil)
	// Output: complete: false
}

// Socket options are set through syscall.Conn, as on a connection of package net's.
func ExampleConnection_socketOptions() {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer ln.Close()
	c, err := netpoll.Dial(context.Background(), "tcp", ln.Addr().String())
	check(err)

	raw, err := c.(syscall.Conn).SyscallConn()
	check(err)
	check(raw.Control(func(fd uintptr) {
		err = setOption(syscall.SetsockoptInt, fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 64<<10)
	}))
	fmt.Println(err)

	c.Close()
	fmt.Println(errors.Is(raw.Control(func(uintptr) {}), net.ErrClosed))
	// Output:
	// <nil>
	// true
}

// setOption calls set with the system's type for a descriptor: int on unix, and Handle on Windows.
func setOption[FD ~int | ~uintptr](set func(FD, int, int, int) error, fd uintptr, level, option, value int) error {
	return set(FD(fd), level, option, value)
}

// Prometheus's text format needs no library.
func ExampleReadLoopStats_prometheus() {
	loop, err := netpoll.NewEventLoop(nil)
	check(err)
	metrics := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s, err := netpoll.ReadLoopStats(loop)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		metric := func(name, kind string, value int64) {
			fmt.Fprintf(w, "# TYPE netpoll_%s %s\nnetpoll_%[1]s %[3]d\n", name, kind, value)
		}
		metric("open_connections", "gauge", int64(s.Open))
		metric("blocked_writers", "gauge", int64(s.BlockedWriters))
		metric("unsent_bytes", "gauge", s.UnsentBytes)
		metric("accepted_total", "counter", s.Accepted)
		metric("failed_handshakes_total", "counter", s.FailedHandshakes)
	})

	server, client := net.Pipe()
	defer client.Close()
	_, err = netpoll.Adopt(server, netpoll.WithEventLoop(loop))
	check(err)
	scrape := httptest.NewRecorder()
	metrics.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	fmt.Print(scrape.Body)
	check(netpoll.AbortAll(loop))
	// Output:
	// # TYPE netpoll_open_connections gauge
	// netpoll_open_connections 1
	// # TYPE netpoll_blocked_writers gauge
	// netpoll_blocked_writers 0
	// # TYPE netpoll_unsent_bytes gauge
	// netpoll_unsent_bytes 0
	// # TYPE netpoll_accepted_total counter
	// netpoll_accepted_total 1
	// # TYPE netpoll_failed_handshakes_total counter
	// netpoll_failed_handshakes_total 0
}

// An operator finds the client that does not read, and drops it.
func ExampleWalkConnections() {
	loop, err := netpoll.NewEventLoop(nil)
	check(err)
	server, client := net.Pipe()
	defer client.Close()
	c, err := netpoll.Adopt(server, netpoll.WithEventLoop(loop))
	check(err)
	check(netpoll.Send(c, make([]byte, 14<<20)))

	check(netpoll.WalkConnections(loop, func(c netpoll.Connection, s netpoll.ConnectionStats) bool {
		if s.UnsentBytes > 10<<20 || s.Running > time.Minute {
			fmt.Printf("dropping %v, with %.0f MiB unsent\n", c.RemoteAddr(), float64(s.UnsentBytes)/(1<<20))
			_ = netpoll.Abort(c) // a pipe has no reset, but it ends all the same
		}
		return true
	}))
	check(loop.Shutdown(context.Background()))
	// Output: dropping pipe, with 14 MiB unsent
}

// A tunnel: the first line is a command, and all that follows goes to the backend.
func ExampleRelay() {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "you asked for ", r.URL.Path)
	}))
	defer backend.Close()

	ended := make(chan error, 1)
	loop, err := netpoll.NewEventLoop(func(ctx context.Context, client netpoll.Connection) error {
		check(client.Reader().Skip(netpoll.FrameSize(client)))
		server, err := netpoll.Dial(ctx, "tcp", backend.Listener.Addr().String())
		if err != nil {
			return client.Close()
		}
		netpoll.Relay(client, server, func(err error) { ended <- err })
		return nil
	}, netpoll.WithFramer(netpoll.Delimiter{Bytes: []byte("\n")}))
	check(err)
	ln, err := netpoll.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() { check(loop.Serve(ln)) }()

	conn, err := net.Dial("tcp", ln.Addr().String())
	check(err)
	fmt.Fprint(conn, "TUNNEL\nGET /page HTTP/1.0\r\n\r\n")
	reply, err := io.ReadAll(conn)
	check(err)
	conn.Close()
	fmt.Println(string(reply[bytes.LastIndexByte(reply, '\n')+1:]))
	fmt.Println("the relay ended with", <-ended)
	check(loop.Shutdown(context.Background()))
	// Output:
	// you asked for /page
	// the relay ended with <nil>
}
