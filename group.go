package netpoll

import (
	"math"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
)

// A Group sends messages to many connections. The zero Group is empty and ready,
// and must not be copied after first use. Its methods are safe from any number of
// goroutines, and from callbacks.
//
// Every member gets the messages in one order. A connection may be in many groups, and
// leaves them by itself when it closes. A member whose queue passes [WithWriteBufferLimit]
// is reset, with [ErrWriteBufferFull] as its [CloseCause], so it never sees a gap.
//
// A message is stored once, however many members have yet to get it. Only where up to
// 256 bytes lie between other output of a member are they copied for that member.
type Group struct {
	// Messages go into a log. A member is idle if it has had them all, and otherwise
	// follows the log with a cursor in its outbox. So Send visits only the idle
	// members, and neither a burst nor a stalled member adds to its work.
	//
	// The locks are taken in this order: publishing, a connection's, mu.

	publishing sync.Mutex // held throughout Send; a poller never waits for it
	log        buffer.Log
	pace       pace

	mu      sync.Mutex // also held while the log's end moves, so that it cannot pass a member that is going idle
	members roster
}

// A member is a connection's place in one group.
type member struct {
	conn          *connection
	group         *Group
	before, after *member // in the roster

	// The connection's lock guards these.
	others map[*Group]*member // the connection's further memberships, if this is its first
	left   bool
}

// A roster lists a group's members in three runs: those that follow the log, those
// that have yet to be offered its last message, and the idle ones.
type roster struct {
	first, last     *member
	unoffered, idle *member // where the second and the third run begin; nil is the end of the list
	count           int
}

func (r *roster) addIdle(m *member) {
	if m.before = r.last; r.last == nil {
		r.first = m
	} else {
		r.last.after = m
	}
	if r.unoffered == nil {
		r.unoffered = m
	}
	if r.idle == nil {
		r.idle = m
	}
	r.last = m
	r.count++
}

func (r *roster) remove(m *member) {
	for _, start := range [...]**member{&r.first, &r.unoffered, &r.idle} {
		if *start == m {
			*start = m.after
		}
	}
	if m.before != nil {
		m.before.after = m.after
	}
	if m.after != nil {
		m.after.before = m.before
	} else {
		r.last = m.before
	}
	m.before, m.after = nil, nil
	r.count--
}

// takeUnoffered counts the next few such members as following, and returns them in batch.
func (r *roster) takeUnoffered(batch []*member) []*member {
	for batch = batch[:0]; len(batch) < cap(batch) && r.unoffered != r.idle; r.unoffered = r.unoffered.after {
		batch = append(batch, r.unoffered)
	}
	return batch
}

// Add makes c a member, from the next message on. Adding it again does nothing.
// It fails if c can no longer be sent to, or is not this package's.
func (g *Group) Add(c Connection) error {
	core := coreOf(c)
	if core == nil {
		return Exception(ErrUnsupported, "a Group with this connection")
	}
	core.mu.Lock()
	defer core.mu.Unlock()
	if !core.acceptsMessages() {
		return core.closedError("when join a group")
	}
	if core.membership(g) != nil {
		return nil
	}
	m := &member{conn: core, group: g}
	switch u := core.ownUserState(); {
	case u.member == nil:
		u.member = m
	case u.member.others == nil:
		u.member.others = map[*Group]*member{g: m}
	default:
		u.member.others[g] = m
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members.addIdle(m)
	return nil
}

// Remove ends c's membership, if it has one. It still gets the messages sent until now.
func (g *Group) Remove(c Connection) {
	core := coreOf(c)
	if core == nil {
		return
	}
	core.mu.Lock()
	defer core.unlock()
	if m := core.membership(g); m != nil {
		m.leave()
	}
}

// Len returns the number of members.
func (g *Group) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members.count
}

// Send queues p for every member, as the function [Send] does, and keeps nothing of p.
//
// As a rule it does not wait. But a caller that sends faster than the machine can
// deliver is slowed to that pace, so that members who keep reading are not reset.
// Under such a flood, a member that stops reading can hold it up once, for 100 ms.
// If most members read slowly, they set its pace for some ten seconds, and are then reset.
func (g *Group) Send(p []byte) { g.SendExcept(p, nil) }

// SendExcept is Send for all the members but one, such as the message's author.
func (g *Group) SendExcept(p []byte, except Connection) {
	if len(p) == 0 {
		return
	}
	var skipped *connection
	if except != nil {
		skipped = coreOf(except)
	}
	g.publishing.Lock()
	defer func() {
		g.publishing.Unlock()
		g.mu.Lock()
		g.restIfIdle()
		g.mu.Unlock()
	}()
	if skipped != nil {
		skipped.mu.Lock()
		if o := skipped.outbox; o != nil && o.following != nil && o.following.group == g {
			skipped.stopFollowing()
		}
		skipped.unlock()
	}
	if g.pace.stride == 0 {
		g.pace = pace{stride: maxStride, start: g.log.End(), safe: math.MaxInt64}
	}
	at := g.log.Stage(p, g.pace.stride)
	g.mu.Lock()
	g.log.Publish()
	g.members.idle = nil
	for batch := make([]*member, 0, 32); ; g.mu.Lock() {
		batch = g.members.takeUnoffered(batch)
		g.mu.Unlock()
		for _, m := range batch {
			m.conn.mu.Lock()
			m.offer(p, at, m.conn == skipped)
			m.conn.unlock()
		}
		if len(batch) < cap(batch) {
			break
		}
	}
	if g.pace.reviewDue(g.log.End()) {
		g.review(len(p), skipped)
	}
}

// offer gives a member that was idle the log's last message p, which starts at at.
// The caller holds publishing and the connection's lock.
func (m *member) offer(p []byte, at buffer.Cursor, skip bool) {
	c, g := m.conn, m.group
	switch {
	case m.left:
		return
	case !c.acceptsMessages():
		m.leave()
		return
	case skip:
		m.makeIdle(anyEnd)
		return
	}
	o := c.ownOutbox()
	if c.stopFollowing(); o.queue.Len() > 0 {
		g.log.Restart() // its output is mixed with the group's, so it will keep only short runs of the log
	}
	if o.queue.Len() >= maxStride {
		c.push() // many groups together may outrun the reactor, though none has come to a review
	}
	if c.keepsMessages() {
		c.enqueue(p, nil)
		m.makeIdle(anyEnd)
	} else {
		o.following, o.cursor, o.owed = m, at, true
	}
	g.pace.allowFor(c, g.log.End())
}

// anyEnd has makeIdle succeed wherever the log ends.
const anyEnd = -1

// makeIdle does so if the log ends at the given position, and returns where it does end.
func (m *member) makeIdle(position int64) (end int64) {
	g := m.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if end = g.log.End(); position == end || position == anyEnd {
		g.members.remove(m)
		g.members.addIdle(m)
		g.restIfIdle()
	}
	return end
}

// restIfIdle frees the log if every member is idle. A Send that is in progress calls it
// again when it ends. The caller holds mu.
func (g *Group) restIfIdle() {
	if g.members.idle == g.members.first && g.publishing.TryLock() {
		g.log.Rest()
		g.pace = pace{}
		g.publishing.Unlock()
	}
}

// The methods from here to the pacing need the connection's lock held.

// stopFollowing moves the messages that a group has for c to its own queue, so
// that something else can be queued after them.
func (c *connection) stopFollowing() {
	if o := c.outbox; o != nil && o.following != nil {
		o.cursor.Finish(&o.queue, o.following.makeIdle(anyEnd))
		o.following, o.cursor = nil, buffer.Cursor{}
	}
}

// caughtUp stops following a group that has no more for c, and reports whether c follows none.
func (c *connection) caughtUp() bool {
	o := c.outbox
	if m, at := o.following, o.cursor.Position(); m != nil && m.makeIdle(at) == at {
		o.following, o.cursor = nil, buffer.Cursor{}
	}
	return o.following == nil
}

// membership returns c's place in g, or nil.
func (c *connection) membership(g *Group) *member {
	switch u := c.user.Load(); {
	case u == nil || u.member == nil:
		return nil
	case u.member.group == g:
		return u.member
	default:
		return u.member.others[g]
	}
}

func (c *connection) leaveGroups() {
	for u := c.user.Load(); u != nil && u.member != nil; {
		u.member.leave()
	}
}

func (m *member) leave() {
	c, g, u := m.conn, m.group, m.conn.user.Load()
	if c.outbox != nil && c.outbox.following == m {
		c.stopFollowing()
	}
	if u.member == m {
		u.member = nil
		for _, heir := range m.others { // any one of them
			u.member, heir.others = heir, m.others
			delete(heir.others, heir.group)
			break
		}
	} else {
		delete(u.member.others, g)
	}
	m.others, m.left = nil, true

	g.mu.Lock()
	defer g.mu.Unlock()
	g.members.remove(m)
	g.restIfIdle()
}

// Pacing.
//
// Adding to the log is far quicker than delivering from it, so a publisher could put
// healthy members past their limit in an instant. Two things prevent that.
//
// After each stride of bytes, the publisher itself sends for the members that the
// reactors have not got round to.
//
// And it waits for a member that has passed its limit, unless that is the member's own
// fault: for some time it has taken less than a brisk reader would, and the machine was
// not what held it back. A member that has long been stalled or slow causes no wait,
// unless most are slow: that looks like a busy machine, so it is believed for a while.

const (
	maxStride = 256 << 10
	// briskRate is in bytes a second.
	briskRate = 16 << 20
	// patience is how far a member may fall behind a brisk reader.
	patience = 100 * time.Millisecond
	// longStall is how long without any progress not even a busy machine explains.
	longStall = 2 * time.Second
	// maxPacingDelay is how long a slow majority is put down to the machine.
	maxPacingDelay = 10 * time.Second
	// reviewTick is how often a waiting publisher looks again.
	reviewTick = time.Millisecond
)

// A headway is the time by which a brisk reader would have taken as much as has been taken.
type headway clock.Instant

// advance moves h on by d. Being ahead earns nothing, and being far behind is forgiven.
func (h *headway) advance(d time.Duration, now clock.Instant) {
	*h = headway(min(max(clock.Instant(*h), now.Add(-2*patience)).Add(d), now))
}

// briskTime is how long a brisk reader takes for n bytes.
func briskTime(n int) time.Duration { return time.Duration(n) * time.Second / briskRate }

// A pace says when the next review is due. It is zero while the group rests.
type pace struct {
	stride  int
	start   int64         // where in the log this stride began
	safe    int64         // no member passes its limit until the log ends beyond this
	machine headway       // until this time it was the machine that held the members back
	delay   time.Duration // waited beyond what brisk readers would have needed, since a member was last reset
}

// allowFor needs c's lock held.
func (p *pace) allowFor(c *connection, end int64) {
	limit := c.settings.writeLimit
	p.stride = min(p.stride, max(limit/4, 1))
	p.safe = min(p.safe, end+int64(limit-c.unsent()))
}

func (p *pace) reviewDue(end int64) bool { return end > p.safe || end-p.start >= int64(p.stride) }

// review follows a message of the given size. The caller holds publishing.
func (g *Group) review(size int, skipped *connection) {
	g.pace.start, g.pace.safe = g.log.End(), math.MaxInt64 // a skipped member is allowed for when it next gets a message
	g.mu.Lock()
	members := make([]*member, 0, g.members.count)
	for m := g.members.first; m != nil; m = m.after {
		if m.conn != skipped {
			members = append(members, m)
		}
	}
	g.mu.Unlock()
	if len(members) == 0 {
		return
	}
	watch := members[0].conn.clock()
	start := watch.Now()
	var past, blocked []laggard
	for _, m := range members {
		m.conn.mu.Lock()
		if l := (laggard{member: m}); l.help(size) {
			past = append(past, l)
		} else if m.conn.socketFull() && !m.conn.longStalled() {
			blocked = append(blocked, l)
		}
		m.conn.unlock()
	}
	// The machine is the limit if helping takes half the time, or if most members are held up.
	// The others' progress then shows that it still is.
	now := watch.Now()
	g.pace.machine.advance(2*now.Sub(start), now)
	if len(past) > 0 && 2*(len(past)+len(blocked)) > len(members) && g.pace.delay < maxPacingDelay {
		g.pace.machine, past = headway(now), append(past, blocked...)
	}
	for len(past) > 0 && g.judge(past, size) {
		g.pace.delay += reviewTick
		g.awaitTick(watch)
	}
}

// awaitTick lets other publishers in if the clock is a synctest bubble's, which would
// stand still for as long as one of them waited for the lock.
func (g *Group) awaitTick(watch clock.Clock) {
	if watch == clock.Fake {
		g.publishing.Unlock()
		defer g.publishing.Lock()
	}
	watch.Sleep(reviewTick)
}

// judge resets the laggards that are past their limits by their own fault, and reports whether any other is past.
func (g *Group) judge(laggards []laggard, size int) (wait bool) {
	var taken time.Duration
	for i := range laggards {
		l := &laggards[i]
		c, before := l.conn, l.unsent
		c.mu.Lock()
		switch {
		case !l.help(size):
		case c.longStalled() || c.clock().Passed(clock.Instant(max(c.outbox.headway, g.pace.machine)).Add(patience)):
			c.abort(ErrWriteBufferFull)
			g.pace.delay = 0
		default:
			wait = true
		}
		c.unlock()
		taken += briskTime(max(before-l.unsent, 0))
	}
	g.pace.machine.advance(taken, laggards[0].conn.clock().Now()) // together they may be brisk
	g.pace.delay = max(g.pace.delay-taken, 0)
	return wait
}

// A laggard is a member that is behind.
type laggard struct {
	*member
	unsent int // when help last found it a member
}

// help sends for l if that is overdue, and reports whether it is still past its limit. The last
// message, of the given size, may pass that if nothing is before it. The connection's lock must be held.
func (l *laggard) help(size int) (past bool) {
	c, g := l.conn, l.group
	for !l.left && c.unsent() >= g.pace.stride {
		if c.push() == 0 {
			break
		}
	}
	if l.left {
		return false
	}
	if l.unsent = c.unsent(); l.unsent <= max(c.settings.writeLimit, size) {
		g.pace.allowFor(c, g.log.End())
		return false
	}
	if c.outbox.headway == 0 { // a write or a handshake has the socket
		c.outbox.headway = headway(c.clock().Now())
	}
	return true
}

// longStalled needs c's lock held.
func (c *connection) longStalled() bool {
	return c.outbox != nil && c.outbox.stuckSince != 0 && c.clock().Passed(c.outbox.stuckSince.Add(longStall))
}
