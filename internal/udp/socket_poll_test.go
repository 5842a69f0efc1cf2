//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package udp

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/sys"
)

// A fakeOutbox has room for three replies, and refuses any that says "!".
type fakeOutbox struct {
	gathered string
	sends    []string
}

func (o *fakeOutbox) Fits(sys.Message) bool { return len(o.gathered) < 3 }
func (o *fakeOutbox) Add(m sys.Message)     { o.gathered += string(m.Data) }

func (o *fakeOutbox) Send(int) (tried, refused int) {
	sent := o.gathered
	if o.gathered = ""; sent != "" {
		o.sends = append(o.sends, sent)
	}
	return len(sent), strings.Count(sent, "!")
}

func newPolledPort(handle func(*Request)) (*Port, *fakeOutbox) {
	p, _ := newPort(handle)
	out := new(fakeOutbox)
	p.socket = &polledSocket{port: p, out: out, fd: -1, stopping: make(chan struct{})}
	return p, out
}

func TestRepliesGoTogetherUntilTheLastRequestStarts(t *testing.T) {
	p, out := newPolledPort(echo)
	run(p.admit(batch("a", "!", "c", "d", "e", "f"), nil)...)
	want := []string{"a!c", "de", "f"}
	if !sys.SendsBatches {
		want = strings.Split("a!cdef", "")
	}
	require.Equal(t, want, out.sends)
	require.EqualValues(t, 5, p.service.Sent.Load())
	require.EqualValues(t, 1, p.service.Dropped.Load())
}

func TestNoReplyIsLeftBehindInAnyOrder(t *testing.T) {
	for _, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {1, 0, 3, 2}, {2, 3, 0, 1}, {1, 3, 0, 2}} {
		p, _ := newPolledPort(echo)
		tasks := p.admit(batch("c", "d"), p.admit(batch("a", "b"), nil))
		for _, i := range order {
			run(tasks[i])
		}
		require.EqualValues(t, 4, p.service.Sent.Load(), "order %v", order)
	}
}

func TestNoReplyWaitsForAnotherHandlerToReturn(t *testing.T) {
	var sentMeanwhile int64
	p, _ := newPolledPort(func(r *Request) {
		sentMeanwhile = r.port.service.Sent.Load()
		echo(r)
	})
	run(p.admit(batch("a", "b", "c"), nil)...)
	require.EqualValues(t, 2, sentMeanwhile)
}

func TestRepliesToOneSenderGoTogetherBeforeTheSocketCloses(t *testing.T) {
	if !sys.SendsBatches {
		t.Skip("this system sends each reply at once")
	}
	p, out := newPolledPort(echo)
	p.service.Ordered = true
	p.socket.(*polledSocket).conn = new(net.UDPConn)
	var sentAtClose []string
	p.service.Closed = func() { sentAtClose = out.sends }
	tasks := p.admit(batch("a", "b", "c", "d", "e", "f"), nil)
	require.NoError(t, p.Close())
	run(tasks...)
	flushers := p.reactor.(*fakeWorkers).tasks
	require.Len(t, flushers, 1)
	require.Nil(t, sentAtClose)
	run(flushers...)
	require.Equal(t, []string{"a", "bcd", "ef"}, sentAtClose)
	require.Zero(t, p.queuedBatches.Load())
}

// A fakeReactor answers Watch with watchErr.
type fakeReactor struct {
	Reactor
	watchErr           error
	watched, unwatched chan int
}

func newFakeReactor(p *Port, watchErr error) *fakeReactor {
	r := &fakeReactor{watchErr: watchErr, watched: make(chan int, 1), unwatched: make(chan int, 1)}
	p.reactor = r
	p.active.add(0) // so that Close leaves the socket, which does not exist, alone
	return r
}

func (r *fakeReactor) Watch(fd int, _ ReceiveFunc) error { r.watched <- fd; return r.watchErr }
func (r *fakeReactor) Unwatch(fd int)                    { r.unwatched <- fd }

func TestOnlyAWatchThatSucceededIsUndone(t *testing.T) {
	for watchErr, unwatches := range map[error]int{nil: 1, errors.New("no room"): 0} {
		p, _ := newPolledPort(echo)
		r, served := newFakeReactor(p, watchErr), make(chan error)
		go func() { served <- p.Serve() }()
		<-r.watched
		require.NoError(t, p.Close())
		require.Equal(t, watchErr, <-served)
		require.Len(t, r.unwatched, unwatches)
	}
}

func TestServeAfterCloseWatchesNothing(t *testing.T) {
	p, _ := newPolledPort(echo)
	r := newFakeReactor(p, nil)
	require.NoError(t, p.Close())
	require.NoError(t, p.Serve())
	require.Empty(t, r.watched)
	require.Empty(t, r.unwatched)
}
