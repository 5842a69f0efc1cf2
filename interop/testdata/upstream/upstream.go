// Package upstream keeps the packages that the parity test reads in go.mod and go.sum.
package upstream

import (
	_ "github.com/cloudwego/netpoll"
	_ "github.com/cloudwego/netpoll/mux"
)
