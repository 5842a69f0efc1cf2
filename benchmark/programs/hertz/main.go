// Hertz is a Hertz hello-world server. Which netpoll it runs on is up to the module file.
package main

import (
	"context"
	"net"

	"github.com/cloudwego/hertz/pkg/app"
	"github.com/cloudwego/hertz/pkg/app/server"
	"github.com/cloudwego/hertz/pkg/common/config"
	"github.com/cloudwego/hertz/pkg/common/hlog"
	"github.com/cloudwego/hertz/pkg/network/standard"

	"github.com/netpoll/netpoll/benchmark/internal/child"
	"github.com/netpoll/netpoll/benchmark/internal/work"
)

func main() {
	spec := child.Spec()
	hlog.SetLevel(hlog.LevelError)
	options := []config.Option{
		server.WithListener(child.Must(net.Listen(spec.Network, spec.Addr))),
	}
	if spec.Variant == work.Standard {
		options = append(options, server.WithTransport(standard.NewTransporter))
	}
	h := server.New(options...)
	h.GET("/", func(_ context.Context, c *app.RequestContext) { c.SetBodyString(work.Greeting) })
	child.Serve(h.Run)
}
