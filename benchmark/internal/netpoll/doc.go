// Package netpoll stands for this library or, under the build tag upstream, for
// cloudwego/netpoll, so that both run the same source.
package netpoll
