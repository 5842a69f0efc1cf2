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

// Types of [github.com/netpoll/netpoll].
type (
	CloseCallback    = netpoll.CloseCallback
	Config           = netpoll.Config
	Conn             = netpoll.Conn
	Connection       = netpoll.Connection
	Dialer           = netpoll.Dialer
	EventLoop        = netpoll.EventLoop
	Feature          = netpoll.Feature
	LinkBuffer       = netpoll.LinkBuffer
	Listener         = netpoll.Listener
	LoadBalance      = netpoll.LoadBalance
	OnConnect        = netpoll.OnConnect
	OnDisconnect     = netpoll.OnDisconnect
	OnPrepare        = netpoll.OnPrepare
	OnRequest        = netpoll.OnRequest
	Option           = netpoll.Option
	ReadWriter       = netpoll.ReadWriter
	Reader           = netpoll.Reader
	TCPAddr          = netpoll.TCPAddr
	TCPConnection    = netpoll.TCPConnection
	UnixAddr         = netpoll.UnixAddr
	UnixConnection   = netpoll.UnixConnection
	UnsafeLinkBuffer = netpoll.UnsafeLinkBuffer
	Writer           = netpoll.Writer
)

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

// NewIOReader calls [netpoll.NewIOReader].
func NewIOReader(r Reader) io.Reader { return netpoll.NewIOReader(r) }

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
