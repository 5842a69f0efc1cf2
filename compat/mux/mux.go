// Package mux stands in for github.com/cloudwego/netpoll/mux v0.7.5. It forwards
// to [github.com/netpoll/netpoll/mux].
package mux

import (
	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/mux"
)

// ShardSize starts as a copy of [mux.ShardSize], since a variable cannot be aliased.
// Only callers read either.
var ShardSize = mux.ShardSize

// ShardQueue is [mux.ShardQueue].
type ShardQueue = mux.ShardQueue

// WriterGetter is [mux.WriterGetter].
type WriterGetter = mux.WriterGetter

// NewShardQueue calls [mux.NewShardQueue].
func NewShardQueue(size int, conn netpoll.Connection) *ShardQueue {
	return mux.NewShardQueue(size, conn)
}
