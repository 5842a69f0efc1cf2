//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"os"
	"syscall"
	"time"

	"github.com/netpoll/netpoll/internal/sys"
)

// quietSpell is how long an arrivalWatch waits for the next client, and so the
// longest that it takes to notice that the user has closed the listener.
const quietSpell = 20 * time.Millisecond

// An arrivalWatch waits for a busy listener's next client. Package net's RawConn
// refuses to wait on a listener, and a duplicate would keep the socket open.
type arrivalWatch struct {
	file    *os.File
	raw     syscall.RawConn    // the file's, or nil if the system has none to give
	attempt func(uintptr) bool // made once, to save an allocation per call
	err     error              // the listener is closed
}

// newArrivalWatch is given try, which accepts and reports whether it is done.
func newArrivalWatch(listener syscall.RawConn, try func(fd uintptr) bool) *arrivalWatch {
	w, done := new(arrivalWatch), false
	tryOnce := func(fd uintptr) { done = try(fd) }
	w.attempt = func(uintptr) bool {
		w.err = listener.Control(tryOnce)
		return done || w.err != nil
	}
	_ = listener.Control(func(fd uintptr) { w.file, _ = sys.WatchListener(int(fd)) })
	if w.file != nil && w.file.SetReadDeadline(time.Now()) == nil {
		w.raw, _ = w.file.SyscallConn() // fails only for a nil file
	}
	return w
}

// tryUntilQuiet calls try at least once, and until it is done or a quiet spell has passed.
func (w *arrivalWatch) tryUntilQuiet() error {
	// Moving the deadline is dear, so an earlier call's is used up first.
	if w.raw != nil && (w.wait() || (w.file.SetReadDeadline(time.Now().Add(quietSpell)) == nil && w.wait())) {
		return w.err
	}
	w.attempt(0)
	return w.err
}

func (w *arrivalWatch) wait() bool { return w.raw.Read(w.attempt) == nil }

func (w *arrivalWatch) close() {
	if w.file != nil {
		_ = w.file.Close()
	}
}
