//go:build unix

package testkit

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// descriptors probes numbers, as not every system lists them. It leaves out
// pipes, which package net pools for splice and frees by finalizer, and it leaves
// out the pollers' descriptors, which come and go, unless asked for them.
func descriptors(pollers bool) (open []string) {
	const widestGap = 1024
	for fd, last := 0, 0; fd < last+widestGap; fd++ {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) != nil {
			continue
		}
		last = fd
		// An epoll instance has no type, and a kqueue passes for a pipe.
		if kind := st.Mode & unix.S_IFMT; kind != unix.S_IFIFO && (kind != 0 || pollers) {
			open = append(open, fmt.Sprintf("descriptor %d (type %#o, inode %d)", fd, kind, st.Ino))
		}
	}
	return open
}
