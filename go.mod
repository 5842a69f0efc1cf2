module github.com/netpoll/netpoll

go 1.21

require (
	github.com/bytedance/gopkg v0.1.4
	github.com/stretchr/testify v1.9.0
	golang.org/x/sys v0.30.0
)
