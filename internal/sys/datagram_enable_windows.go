package sys

import "syscall"

func enable(fd uintptr, level, option int) bool {
	return syscall.SetsockoptInt(syscall.Handle(fd), level, option, 1) == nil
}
