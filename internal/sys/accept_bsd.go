//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package sys

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// InheritsOptions is whether accepted sockets get their listener's TCP options.
const InheritsOptions = runtime.GOOS == "freebsd" || runtime.GOOS == "dragonfly"

// accept does without accept4, which darwin lacks.
func accept(listener int, _ bool) (int, Addr, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, peer, err := unix.Accept(listener)
	if err != nil {
		return 0, Addr{}, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		_ = unix.Close(fd)
		return 0, Addr{}, unix.ECONNABORTED
	}
	return fd, addrOf(peer), nil
}
