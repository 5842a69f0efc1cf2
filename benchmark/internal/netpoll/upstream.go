//go:build upstream

package netpoll

import (
	"github.com/cloudwego/netpoll"
	"github.com/cloudwego/netpoll/mux"
)

//nolint:revive // each type is documented where it is declared
type (
	Config     = netpoll.Config
	Connection = netpoll.Connection
	LinkBuffer = netpoll.LinkBuffer
	OnRequest  = netpoll.OnRequest
	Option     = netpoll.Option
	Reader     = netpoll.Reader
	ShardQueue = mux.ShardQueue
	Writer     = netpoll.Writer
)

// The library's functions, and its advice on the size of a ShardQueue.
var (
	Configure      = netpoll.Configure
	CreateListener = netpoll.CreateListener
	DialConnection = netpoll.DialConnection
	NewEventLoop   = netpoll.NewEventLoop
	NewShardQueue  = mux.NewShardQueue
	ShardSize      = mux.ShardSize
	WithOnPrepare  = netpoll.WithOnPrepare
)

// NewLinkBuffer is not a variable, because an indirect call would allocate its argument.
func NewLinkBuffer(size int) *LinkBuffer { return netpoll.NewLinkBuffer(size) }
