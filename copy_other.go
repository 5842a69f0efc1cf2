//go:build !linux || netpoll_portable

package netpoll

import "io"

// Without the kernel's help these move nothing, and leave it all to their callers.

func (c *connection) sendFile(*io.LimitedReader) (int64, error) { return 0, nil }
func (c *connection) spliceTo(*connection) (int64, error)       { return 0, nil }
