//go:build !netpoll_debug

package block

// A guard checks a block's use in debug builds, and costs nothing in this one.
type guard struct{}

func (guard) taken()    {}
func (guard) released() {}
func poison([]byte)     {}
