package sys

import "golang.org/x/sys/unix"

// accept does without accept4, which darwin lacks. Like package net's it does not
// hold syscall.ForkLock: were the call to block, so would every os/exec.
func accept(listener int) (int, Addr, error) {
	_ = SetNonblock(uintptr(listener)) // the accept reports a bad descriptor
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
