// Package netpoll stands in for github.com/cloudwego/netpoll v0.7.5. It holds only
// aliases of, and forwards to, [github.com/netpoll/netpoll], so that one replace
// line in go.mod moves a program and its frameworks there with no other edit.
//
// Values pass freely between the two packages. Import the other one for the
// features that v0.7.5 lacks.
package netpoll

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/netpoll/netpoll"
)

// LinkBufferCap has no effect here, since a variable cannot be aliased.
// Set [netpoll.LinkBufferCap] instead.
var LinkBufferCap = netpoll.LinkBufferCap

// Constants of [github.com/netpoll/netpoll].
const (
	ErrConnClosed          = netpoll.ErrConnClosed
	ErrReadTimeout         = netpoll.ErrReadTimeout
	ErrDialTimeout         = netpoll.ErrDialTimeout
	ErrDialNoDeadline      = netpoll.ErrDialNoDeadline
	ErrUnsupported         = netpoll.ErrUnsupported
	ErrEOF                 = netpoll.ErrEOF
	ErrWriteTimeout        = netpoll.ErrWriteTimeout
	ErrConcurrentAccess    = netpoll.ErrConcurrentAccess
	ErrnoMask              = netpoll.ErrnoMask
	BinaryInplaceThreshold = netpoll.BinaryInplaceThreshold
	RoundRobin             = netpoll.RoundRobin
	Random                 = netpoll.Random
)

// CloseCallback is [netpoll.CloseCallback].
type CloseCallback = netpoll.CloseCallback

// Config is [netpoll.Config].
type Config = netpoll.Config

// Conn is [netpoll.Conn].
type Conn = netpoll.Conn

// Connection is [netpoll.Connection].
type Connection = netpoll.Connection

// Dialer is [netpoll.Dialer].
type Dialer = netpoll.Dialer

// EventLoop is [netpoll.EventLoop].
type EventLoop = netpoll.EventLoop

// Feature is [netpoll.Feature].
type Feature = netpoll.Feature

// LinkBuffer is [netpoll.LinkBuffer].
type LinkBuffer = netpoll.LinkBuffer

// Listener is [netpoll.Listener].
type Listener = netpoll.Listener

// LoadBalance is [netpoll.LoadBalance].
type LoadBalance = netpoll.LoadBalance

// OnConnect is [netpoll.OnConnect].
type OnConnect = netpoll.OnConnect

// OnDisconnect is [netpoll.OnDisconnect].
type OnDisconnect = netpoll.OnDisconnect

// OnPrepare is [netpoll.OnPrepare].
type OnPrepare = netpoll.OnPrepare

// OnRequest is [netpoll.OnRequest].
type OnRequest = netpoll.OnRequest

// Option is [netpoll.Option].
type Option = netpoll.Option

// ReadWriter is [netpoll.ReadWriter].
type ReadWriter = netpoll.ReadWriter

// Reader is [netpoll.Reader].
type Reader = netpoll.Reader

// TCPAddr is [netpoll.TCPAddr].
type TCPAddr = netpoll.TCPAddr

// TCPConnection is [netpoll.TCPConnection].
type TCPConnection = netpoll.TCPConnection

// UnixAddr is [netpoll.UnixAddr].
type UnixAddr = netpoll.UnixAddr

// UnixConnection is [netpoll.UnixConnection].
type UnixConnection = netpoll.UnixConnection

// UnsafeLinkBuffer is [netpoll.UnsafeLinkBuffer].
type UnsafeLinkBuffer = netpoll.UnsafeLinkBuffer

// Writer is [netpoll.Writer].
type Writer = netpoll.Writer

// Exception calls [netpoll.Exception].
func Exception(err error, suffix string) error { return netpoll.Exception(err, suffix) }

// NewLinkBuffer calls [netpoll.NewLinkBuffer].
func NewLinkBuffer(size ...int) *LinkBuffer { return netpoll.NewLinkBuffer(size...) }

// NewReader calls [netpoll.NewReader].
func NewReader(r io.Reader) Reader { return netpoll.NewReader(r) }

// NewWriter calls [netpoll.NewWriter].
func NewWriter(w io.Writer) Writer { return netpoll.NewWriter(w) }

// NewReadWriter calls [netpoll.NewReadWriter].
func NewReadWriter(rw io.ReadWriter) ReadWriter { return netpoll.NewReadWriter(rw) }

// NewIOReader is [netpoll.NewIOReader], except that it serves only what r has
// buffered, even if r comes from [NewReader]. Hertz's mock connection relies on that.
func NewIOReader(r Reader) io.Reader {
	if _, ok := r.(io.Reader); !ok {
		r = struct{ Reader }{r} // hides the way to r's source
	}
	return netpoll.NewIOReader(r)
}

// NewIOWriter calls [netpoll.NewIOWriter].
func NewIOWriter(w Writer) io.Writer { return netpoll.NewIOWriter(w) }

// NewIOReadWriter calls [netpoll.NewIOReadWriter].
func NewIOReadWriter(rw ReadWriter) io.ReadWriter { return netpoll.NewIOReadWriter(rw) }

// NewEventLoop calls [netpoll.NewEventLoop].
func NewEventLoop(onRequest OnRequest, ops ...Option) (EventLoop, error) {
	return netpoll.NewEventLoop(onRequest, ops...)
}

// WithOnPrepare calls [netpoll.WithOnPrepare].
func WithOnPrepare(on OnPrepare) Option { return netpoll.WithOnPrepare(on) }

// WithOnConnect calls [netpoll.WithOnConnect].
func WithOnConnect(on OnConnect) Option { return netpoll.WithOnConnect(on) }

// WithOnDisconnect calls [netpoll.WithOnDisconnect].
func WithOnDisconnect(on OnDisconnect) Option { return netpoll.WithOnDisconnect(on) }

// WithReadTimeout calls [netpoll.WithReadTimeout].
func WithReadTimeout(timeout time.Duration) Option { return netpoll.WithReadTimeout(timeout) }

// WithWriteTimeout calls [netpoll.WithWriteTimeout].
func WithWriteTimeout(timeout time.Duration) Option { return netpoll.WithWriteTimeout(timeout) }

// WithIdleTimeout calls [netpoll.WithIdleTimeout].
func WithIdleTimeout(timeout time.Duration) Option { return netpoll.WithIdleTimeout(timeout) }

// ConvertListener calls [netpoll.ConvertListener].
func ConvertListener(l net.Listener) (Listener, error) { return netpoll.ConvertListener(l) }

// CreateListener calls [netpoll.CreateListener].
func CreateListener(network, addr string) (Listener, error) {
	return netpoll.CreateListener(network, addr)
}

// NewDialer calls [netpoll.NewDialer].
func NewDialer() Dialer { return netpoll.NewDialer() }

// DialConnection calls [netpoll.DialConnection].
func DialConnection(network, address string, timeout time.Duration) (Connection, error) {
	return netpoll.DialConnection(network, address, timeout)
}

// DialTCP calls [netpoll.DialTCP].
func DialTCP(ctx context.Context, network string, laddr, raddr *TCPAddr) (*TCPConnection, error) {
	return netpoll.DialTCP(ctx, network, laddr, raddr)
}

// DialUnix calls [netpoll.DialUnix].
func DialUnix(network string, laddr, raddr *UnixAddr) (*UnixConnection, error) {
	return netpoll.DialUnix(network, laddr, raddr)
}

// ResolveTCPAddr calls [netpoll.ResolveTCPAddr].
func ResolveTCPAddr(network, address string) (*TCPAddr, error) {
	return netpoll.ResolveTCPAddr(network, address)
}

// ResolveUnixAddr calls [netpoll.ResolveUnixAddr].
func ResolveUnixAddr(network, address string) (*UnixAddr, error) {
	return netpoll.ResolveUnixAddr(network, address)
}

// NewFDConnection calls [netpoll.NewFDConnection].
func NewFDConnection(fd int) (Connection, error) { return netpoll.NewFDConnection(fd) }

// GetSysFdPairs calls [netpoll.GetSysFdPairs].
func GetSysFdPairs() (r, w int) { return netpoll.GetSysFdPairs() }

// SetKeepAlive calls [netpoll.SetKeepAlive].
func SetKeepAlive(fd, secs int) error { return netpoll.SetKeepAlive(fd, secs) }

// Configure calls [netpoll.Configure].
func Configure(config Config) error { return netpoll.Configure(config) }

// SetLoadBalance calls [netpoll.SetLoadBalance].
func SetLoadBalance(lb LoadBalance) error { return netpoll.SetLoadBalance(lb) }

// SetNumLoops calls [netpoll.SetNumLoops].
func SetNumLoops(numLoops int) error { return netpoll.SetNumLoops(numLoops) }

// SetRunner calls [netpoll.SetRunner].
func SetRunner(f func(ctx context.Context, f func())) { netpoll.SetRunner(f) }

// DisableGopool calls [netpoll.DisableGopool].
func DisableGopool() error { return netpoll.DisableGopool() }

// SetLoggerOutput calls [netpoll.SetLoggerOutput].
func SetLoggerOutput(w io.Writer) { netpoll.SetLoggerOutput(w) }

// Initialize calls [netpoll.Initialize].
func Initialize() { netpoll.Initialize() }
