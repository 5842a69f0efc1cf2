// Package cork makes sure that output which the kernel was told to hold back goes out.
//
// A send that expects another lets the kernel keep a partial packet, so that
// pipelined replies share packets. The next plain send releases it, and so does
// an explicit uncork. If neither comes, the [Timer] here does.
package cork

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/netpoll/netpoll/internal/bubble"
)

const longest = time.Millisecond

// A State tracks one socket. The zero State has nothing held back.
type State struct{ value atomic.Uint32 }

const (
	unlisted = iota
	listed   // on the timer's list, with nothing held back
	corked   // on that list, with something
)

// Clear precedes a plain send or an uncork, and reports whether anything was held back.
func (s *State) Clear() bool {
	return s.value.Load() == corked && s.value.CompareAndSwap(corked, listed)
}

// A Socket can be corked.
type Socket interface {
	// Uncork sends what the kernel holds back.
	Uncork()
}

// A Timer uncorks any number of sockets. The zero Timer is ready.
type Timer struct {
	mu          sync.Mutex
	list, spare []item
	timer       *time.Timer
}

type item struct {
	state  *State
	socket Socket
}

// Note follows a send that the kernel may have held back.
func (t *Timer) Note(state *State, socket Socket) {
	if state.value.Load() != corked {
		t.add(state, socket)
	}
}

func (t *Timer) add(state *State, socket Socket) {
	if state.value.Swap(corked) != unlisted {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.list = append(t.list, item{state, socket}); len(t.list) == 1 {
		t.start()
	}
}

func (t *Timer) start() {
	switch {
	case bubble.Inside(): // the kernel goes by real time
		bubble.Outside(t.start)
	case t.timer == nil:
		t.timer = time.AfterFunc(longest, t.uncorkAll)
	default:
		t.timer.Reset(longest)
	}
}

func (t *Timer) uncorkAll() {
	t.mu.Lock()
	list := t.list
	t.list, t.spare = t.spare, nil
	t.mu.Unlock()

	for _, i := range list {
		if i.state.value.Swap(unlisted) == corked {
			i.socket.Uncork()
		}
	}
	clear(list)
	t.mu.Lock()
	t.spare = list[:0]
	t.mu.Unlock()
}
