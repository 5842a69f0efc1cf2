module github.com/netpoll/netpoll

go 1.21

require (
	github.com/bytedance/gopkg v0.1.4
	github.com/stretchr/testify v1.9.0
	golang.org/x/sys v0.30.0
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
