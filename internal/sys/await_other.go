//go:build !(linux || darwin || dragonfly || freebsd || netbsd || openbsd)

package sys

import (
	"runtime"
	"syscall"
)

// AwaitInput blocks until a read would return at once, or might. It needs no
// buffer, and leaves any error for the read to report.
func AwaitInput(socket syscall.RawConn) {
	if runtime.GOOS != "windows" { // elsewhere the wait would miss input that is already there
		return
	}
	waited := false
	_ = socket.Read(func(uintptr) (done bool) {
		done, waited = waited, true
		return done
	})
}
