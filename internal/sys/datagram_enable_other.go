//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd || windows)

package sys

func enable(uintptr, int, int) bool { return false }
