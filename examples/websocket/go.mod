module github.com/netpoll/netpoll/examples/websocket

go 1.21

require (
	github.com/coder/websocket v1.8.13
	github.com/gobwas/ws v1.4.0
	github.com/netpoll/netpoll v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.9.0
)

require (
	github.com/bytedance/gopkg v0.1.4 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/gobwas/httphead v0.1.0 // indirect
	github.com/gobwas/pool v0.2.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	golang.org/x/sys v0.30.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)

replace github.com/netpoll/netpoll => ../../
