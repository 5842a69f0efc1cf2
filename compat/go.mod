module github.com/cloudwego/netpoll

go 1.21

// Every commit outranks this version, so the one that the user asks for wins.
require github.com/netpoll/netpoll v0.0.0-00010101000000-000000000000

require (
	github.com/bytedance/gopkg v0.1.4 // indirect
	golang.org/x/sys v0.30.0 // indirect
)

replace github.com/netpoll/netpoll => ../
