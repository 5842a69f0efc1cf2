package udp

import (
	"context"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/worker"
)

// No test here opens a socket, so nothing is sent to these.
var (
	local  = netip.MustParseAddrPort("0.0.0.0:5300")
	client = netip.MustParseAddrPort("127.0.0.1:4000")
)

// A fakeSocket records what a Port asks of it.
type fakeSocket struct {
	calls []string
	last  sys.Message
}

func (s *fakeSocket) note(call string)   { s.calls = append(s.calls, call) }
func (s *fakeSocket) read() error        { return nil }
func (s *fakeSocket) stopReading()       { s.note("stop") }
func (s *fakeSocket) send(m sys.Message) { s.note("send " + string(m.Data)); s.last = m }
func (s *fakeSocket) flush()             { s.note("flush") }
func (s *fakeSocket) gathers() bool      { return false }
func (s *fakeSocket) close()             { s.note("close") }

// A fakeWorkers keeps the tasks that it is given, and runs none.
type fakeWorkers struct {
	Reactor
	tasks []worker.Task
}

func (w *fakeWorkers) Submit(task worker.Task) { w.tasks = append(w.tasks, task) }

const maxActive, maxActiveBytes = 16, 1000

func newPort(handle func(*Request)) (*Port, *fakeSocket) {
	s := new(fakeSocket)
	service := &Service{Handle: handle, Closed: func() { s.note("Closed") }}
	service.MaxActive, service.MaxActiveBytes = maxActive, maxActiveBytes
	return &Port{service: service, reactor: new(fakeWorkers), socket: s, local: local}, s
}

func echo(r *Request) { _ = r.Reply(r.Data()) }

func batch(payloads ...string) (messages []sys.Message) {
	for _, p := range payloads {
		messages = append(messages, sys.Message{Data: []byte(p), Peer: client})
	}
	return messages
}

func run(tasks ...worker.Task) {
	for _, task := range tasks {
		task.Run()
	}
}

func TestRequestHasItsOwnCopyAndItsAddresses(t *testing.T) {
	var to []string
	p, s := newPort(func(r *Request) {
		require.Equal(t, client, r.From)
		to = append(to, r.To.String())
		echo(r)
	})
	messages, asked := batch("plain", "asked"), netip.MustParseAddr("127.0.0.2")
	messages[1].Destination, messages[1].Source = asked, asked
	tasks := p.admit(messages, nil)
	clear(messages[0].Data) // as the next read would
	run(tasks...)
	require.Equal(t, []string{"0.0.0.0:5300", "127.0.0.2:5300"}, to)
	require.Equal(t, []string{"send plain", "flush", "send asked"}, s.calls)
	require.Equal(t, client, s.last.Peer)
	require.Equal(t, asked, s.last.Source)
}

func TestActiveRequestsAreBounded(t *testing.T) {
	for name, tc := range map[string]struct{ size, fit int }{
		"by count": {0, maxActive},
		"by bytes": {100, maxActiveBytes / 100},
	} {
		t.Run(name, func(t *testing.T) {
			p, _ := newPort(func(*Request) {})
			one := batch(strings.Repeat("x", tc.size))
			var tasks []worker.Task
			for i := 0; i < tc.fit+3; i++ {
				tasks = p.admit(one, tasks)
			}
			require.Equal(t, tc.fit, len(tasks))
			require.EqualValues(t, tc.fit+3, p.service.Received.Load())
			require.EqualValues(t, 3, p.service.Dropped.Load())

			run(tasks[0])
			tasks = p.admit(append(one, one...), tasks[1:])
			require.Equal(t, tc.fit, len(tasks), "one request has ended, so one more fits")
			run(tasks...)
			require.Zero(t, p.queuedBatches.Load(), "a batch that was cut short never ended")
		})
	}
}

func TestCloseKeepsTheSocketForActiveRequests(t *testing.T) {
	p, s := newPort(echo)
	tasks := p.admit(batch("a"), nil)
	require.NoError(t, p.Close())
	require.Empty(t, p.admit(batch("late"), nil))
	require.Equal(t, []string{"stop"}, s.calls)
	run(tasks...)
	require.NoError(t, p.Close())
	require.Equal(t, []string{"stop", "flush", "send a", "close", "Closed"}, s.calls)
}

func TestHandlerThatPanicsOrExitsStillEndsItsRequest(t *testing.T) {
	var log strings.Builder
	defer logging.Set(logging.Logger())
	logging.Set(logging.Text(&log))
	for _, handle := range []func(*Request){func(*Request) { panic("boom") }, func(*Request) { runtime.Goexit() }} {
		p, s := newPort(handle)
		tasks, done := p.admit(batch("a"), nil), make(chan struct{})
		require.NoError(t, p.Close())
		go func() {
			defer close(done)
			run(tasks...)
		}()
		<-done
		require.Contains(t, s.calls, "Closed")
	}
	require.Contains(t, log.String(), "panic=boom")
	require.Contains(t, log.String(), client.String())
}

func TestReplyIsLimitedByTheSendersFamily(t *testing.T) {
	for peer, limit := range map[string]int{"127.0.0.1:1": 65507, "[::1]:1": 65527} {
		var atLimit, above error
		p, s := newPort(func(r *Request) {
			atLimit, above = r.Reply(make([]byte, limit)), r.Reply(make([]byte, limit+1))
		})
		run(p.admit([]sys.Message{{Peer: netip.MustParseAddrPort(peer)}}, nil)...)
		require.NoError(t, atLimit)
		require.ErrorIs(t, above, buffer.ErrTooLarge)
		require.Equal(t, limit, len(s.last.Data))
	}
}

func TestNoReplyWaitsForACustomRunner(t *testing.T) {
	var queued []func()
	runner.Set(func(_ context.Context, f func()) { queued = append(queued, f) })
	defer runner.Set(nil)
	p, s := newPort(echo)
	run(p.admit(batch("a", "b"), nil)...)
	require.Len(t, queued, 2)
	require.Zero(t, p.queuedBatches.Load())
	queued[1]()
	queued[0]()
	require.Equal(t, []string{"send b", "send a"}, s.calls)
}
