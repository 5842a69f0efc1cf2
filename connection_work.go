package netpoll

import (
	"fmt"

	"github.com/netpoll/netpoll/internal/clock"
	"github.com/netpoll/netpoll/internal/logging"
	"github.com/netpoll/netpoll/internal/runner"
	"github.com/netpoll/netpoll/internal/worker"
)

// This file is the way in to a connection for events, and the way out for the
// work that advance grants.

// handle is how readiness reaches a connection from its poller.
func (c *connection) handle(what readiness, b *batch) {
	c.mu.Lock()
	b.bytes += c.react(what)
	todo := c.advance()
	if w := c.waits; w != nil {
		b.Follow(&w.input)
		b.Follow(&w.room)
	}
	c.mu.Unlock()
	c.dispatch(todo, b)
}

func (c *connection) react(what readiness) (received int) {
	if what&writable != 0 {
		c.roomToSend()
		c.push()
	}
	if what&readable != 0 {
		received = c.receive()
	}
	if what&hungUp != 0 {
		if c.markPeerClosed(); c.state.has(relaying) {
			c.checkForReset()
		}
	}
	return received
}

// An owner is a connection as its socket and its reactor's timers see it. It is a
// type apart, so that these methods are no part of a Connection.
type owner connection

func (c *connection) owner() *owner { return (*owner)(c) }

func (o *owner) Register(fd int, was, want readiness) error {
	return o.reactor.poller.watch(fd, o.token, was, want)
}

func (o *owner) Notice(what readiness) {
	c := (*connection)(o)
	c.mu.Lock()
	c.react(what)
	c.unlock()
}

func (o *owner) Protect(code func()) { (*connection)(o).protect(code) }
func (o *owner) Uncork()             { o.socket.Uncork() }
func (o *owner) Alarm() *clock.Alarm { return &o.alarm }

func (o *owner) Ring() {
	c := (*connection)(o)
	c.mu.Lock()
	c.reactor.alarms.Rung(o)
	c.endBackOff()
	c.timeSilence()
	if c.state.has(relaying) { // input that the poller has yet to report is no silence
		c.receive()
	}
	c.wakeAll()
	c.unlock()
}

// unlock advances the connection, releases mu and starts what was granted.
func (c *connection) unlock() {
	todo := c.advance()
	c.mu.Unlock()
	c.dispatch(todo, nil)
}

// unlockAndTearDown is unlock for a goroutine that may run the close callbacks itself.
func (c *connection) unlockAndTearDown() {
	todo := c.advance()
	c.mu.Unlock()
	if c.dispatch(todo&^teardownWork, nil); todo&teardownWork != 0 {
		c.teardown()
	}
}

// Each kind of work is the connection under another type, which needs no allocation.
type (
	serveTask    connection
	notifyTask   connection
	receiveTask  connection
	teardownTask connection
	idleTask     connection
	roomTask     connection
)

func (t *serveTask) Run()    { (*connection)(t).serve() }
func (t *notifyTask) Run()   { (*connection)(t).notify() }
func (t *receiveTask) Run()  { (*owner)(t).Notice(readable) }
func (t *idleTask) Run()     { (*connection)(t).callOnIdle() }
func (t *roomTask) Run()     { (*connection)(t).wakeProducers() }
func (t *teardownTask) Run() { (*connection)(t).teardown() }

// dispatch starts the work granted. It leaves what is for the workers in b, if that is not nil.
func (c *connection) dispatch(todo work, b *batch) {
	if todo == 0 {
		return
	}
	if todo&receiveWork != 0 {
		c.submit((*receiveTask)(c), b)
	}
	if todo&serveWork != 0 {
		c.startTiming(b)
		c.submit(runner.Task(c.context(), (*serveTask)(c)), b)
	}
	if todo&notifyWork != 0 {
		c.submit(runner.Task(c.context(), (*notifyTask)(c)), b)
	}
	if todo&idleWork != 0 {
		c.submit(runner.Task(c.context(), (*idleTask)(c)), b)
	}
	if todo&sendWork != 0 && c.reactor.sender.add(c.outbox) { // the outbox stays until it has had its turn
		c.submit(&c.reactor.sender, b)
	}
	if todo&roomWork != 0 {
		c.submit((*roomTask)(c), b)
	}
	if todo&(pumpWork|peerWork|leaveWork) != 0 {
		c.relayEnd().dispatch(todo, b)
	}
	if todo&teardownWork != 0 {
		if u := c.user.Load(); u != nil && u.closeCallbacks.run != nil {
			c.submit(runner.Task(c.context(), (*teardownTask)(c)), b)
		} else {
			c.teardown()
		}
	}
	if todo&releaseWork != 0 {
		c.closeSocket(todo&resetWork != 0)
	}
}

func (c *connection) submit(task worker.Task, b *batch) {
	if b != nil {
		b.Tasks = append(b.Tasks, task)
	} else {
		c.reactor.workers.Submit(task)
	}
}

// serve runs OnConnect, if that is due, and then the handler.
func (c *connection) serve() {
	var (
		need     int64
		lastUsed *callbacks
	)
	defer func() { // deferred, as a handler may call runtime.Goexit
		c.uncork()
		c.mu.Lock()
		c.stopTiming()
		c.endServing()
		if lastUsed == nil || lastUsed.replacements != c.callbacks().replacements {
			need = 0 // a new handler may make more of the same bytes
		}
		c.setNeed(need)
		c.unlockAndTearDown()
	}()
	c.protect(func() {
		if c.state.load()&(connecting|closed) == connecting {
			c.setContext(c.callbacks().onConnect(c.context(), c.self()))
			c.mu.Lock()
			c.endConnecting()
			c.unlock()
			c.restartTiming()
		}
		need, lastUsed = c.serveRequests()
	})
}

// notify runs OnDisconnect.
func (c *connection) notify() {
	defer func() {
		c.mu.Lock()
		c.endNotifying()
		c.unlockAndTearDown()
	}()
	c.protect(func() { c.callbacks().onDisconnect(c.context(), c.self()) })
}

// callOnIdle runs the callback of SetReadIdle.
func (c *connection) callOnIdle() {
	defer func() {
		c.mu.Lock()
		c.endIdling()
		c.unlockAndTearDown()
	}()
	c.mu.Lock()
	onIdle := c.user.Load().readIdle.onIdle
	due := c.state.load()&(watchingSilence|closed) == watchingSilence && c.silenceOver() // much may have happened since the grant
	if due {
		c.endSilence()
	}
	c.mu.Unlock()
	if due {
		c.protect(func() { onIdle(c.self()) })
	}
}

// teardown runs the close callbacks.
func (c *connection) teardown() {
	if u := c.user.Load(); u != nil && u.closeCallbacks.run != nil {
		callback := u.closeCallbacks.pop()
		defer c.teardown() // deferred, as a callback may call runtime.Goexit
		c.protect(func() { _ = callback(c.self()) })
		return
	}
	c.mu.Lock()
	c.counters().events[closeEvent+closeKindOf(c.cause())].Add(1)
	c.beginLingering()
	c.unlock()
	if loop := c.settings.loop; loop != nil {
		loop.freeSeat() // lingering keeps no new client out
	}
}

// closeSocket ends the last phase. The poller no longer watches the socket.
func (c *connection) closeSocket(reset bool) {
	c.socket.Close(reset)
	c.endCounting()
	c.reactor.remove(c.token)
	if c.state.has(relaying) {
		c.relayEnd().relay.release()
	}
	if loop := c.settings.loop; loop != nil {
		loop.server.Leave()
	}
}

// protect runs the user's code. If that panics or ends its goroutine, it closes the connection.
func (c *connection) protect(callback func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		value := recover()
		if value == nil {
			value = "runtime.Goexit"
		}
		logging.Panic(value, "remote", c.knownAddresses().Remote)
		c.closeWith(fmt.Errorf("%w: %v", ErrPanic, value))
	}()
	callback()
	returned = true
}
