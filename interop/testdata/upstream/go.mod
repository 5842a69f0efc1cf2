// This module reaches the real v0.7.5, which interop's own go.mod replaces.
module upstream

go 1.21

require github.com/cloudwego/netpoll v0.7.5

require (
	github.com/bytedance/gopkg v0.1.1 // indirect
	github.com/cloudwego/gopkg v0.1.4 // indirect
	golang.org/x/sys v0.30.0 // indirect
)
