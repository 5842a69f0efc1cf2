package netpoll

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/netpoll/netpoll/internal/buffer"
	"github.com/netpoll/netpoll/internal/clock"
)

// A Group sends messages to many connections. The zero Group is empty and ready,
// and must not be copied after first use. Its methods are safe from any number of
// goroutines, and from callbacks.
//
// A message is stored once, however many members have yet to get it, and they all get
// the messages in one order. A connection may be in many groups, and leaves them
// by itself when it closes. A member whose queue passes [WithWriteBufferLimit] is
// reset, with [ErrWriteBufferFull] as its [CloseCause], so it never sees a gap.
type Group struct {
	// Messages go into a log. A member is idle if it has had them all, and otherwise
	// follows the log with a cursor in its outbox. So Send visits only the idle
	// members, and neither a burst nor a stalled member adds to its work.
	//
	// The locks are taken in this order: publishing, a connection's, mu.

	publishing sync.Mutex // held throughout Send; a poller never waits for it
	log        buffer.Log
	pace       pace
	visiting   []*member // empty between calls, and kept for its memory

	mu      sync.Mutex // also held while the log's end moves, so that it cannot pass a member that is going idle
	members map[*connection]*member
	idle    []*member
}

// A member is a connection's place in one group.
type member struct {
	conn  *connection
	group *Group
	// The connection's lock guards these. Leaving takes the group's too.
	before, after *member // among the connection's groups
	left          bool

	place int32 // the index in the group's idle members, or -1; the group's lock guards it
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
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.members[core] != nil {
		return nil
	}
	if g.members == nil {
		g.members = map[*connection]*member{}
	}
	u := core.ownUserState()
	m := &member{conn: core, group: g, after: u.groups}
	if u.groups = m; m.after != nil {
		m.after.before = m
	}
	g.members[core] = m
	g.addIdle(m)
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
	g.mu.Lock()
	m := g.members[core]
	g.mu.Unlock()
	if m != nil {
		m.leave()
	}
}

// Len returns the number of members.
func (g *Group) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.members)
}

// Send queues p for every member, as the function [Send] does, and keeps nothing of p.
//
// As a rule it does not wait. But a caller that sends faster than the machine can
// deliver is slowed to that pace, so that members who keep reading are not reset.
// Under such a flood, a member that stops reading holds it up once, for 100 ms.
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
	defer g.rest()
	defer g.publishing.Unlock()
	if skipped != nil {
		skipped.mu.Lock()
		if o := skipped.outbox; o != nil && o.following != nil && o.following.group == g {
			skipped.stopFollowing()
		}
		skipped.unlock()
	}
	if g.pace.stride == 0 {
		g.pace.begin(g.log.End(), maxStride)
	}
	at := g.log.Stage(p, g.pace.stride)
	g.mu.Lock()
	g.log.Publish()
	g.idle, g.visiting = g.visiting, g.idle
	for _, m := range g.visiting {
		m.place = -1
	}
	g.mu.Unlock()
	for _, m := range g.visiting {
		m.conn.mu.Lock()
		m.offer(p, at, m.conn == skipped)
		m.conn.unlock()
	}
	clear(g.visiting)
	if g.visiting = g.visiting[:0]; g.pace.reviewDue(g.log.End()) {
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
		g.letGo(m, anyEnd)
		return
	}
	o := c.ownOutbox()
	if c.stopFollowing(); o.queue.Len() > 0 {
		g.log.Restart() // its output is mixed with the group's, so it will keep only short runs of the log
	}
	if o.queue.Len() >= maxStride {
		c.push()
	}
	if c.keepsMessages() {
		c.enqueue(p, nil)
		g.letGo(m, anyEnd)
	} else {
		o.following, o.cursor, o.owed = m, at, true
	}
	g.pace.allowFor(c, g.log.End())
}

// anyEnd has letGo succeed wherever the log ends.
const anyEnd = -1

// letGo makes m idle if the log ends at the given position, and returns where it does end.
func (g *Group) letGo(m *member, position int64) (end int64) {
	g.mu.Lock()
	if end = g.log.End(); position == end || position == anyEnd {
		g.addIdle(m)
	}
	allIdle := len(g.idle) == len(g.members)
	if g.mu.Unlock(); allIdle {
		g.rest()
	}
	return end
}

func (g *Group) addIdle(m *member) {
	m.place = int32(len(g.idle))
	g.idle = append(g.idle, m)
}

// rest frees the log if every member is idle. If a Send is in progress, it does so when it ends.
func (g *Group) rest() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.idle) != len(g.members) || !g.publishing.TryLock() {
		return
	}
	g.log.Rest()
	if g.pace = (pace{}); len(g.members) == 0 {
		g.members, g.idle, g.visiting = nil, nil, nil
	}
	g.publishing.Unlock()
}

// The methods from here to the pacing need the connection's lock held.

// stopFollowing moves the messages that a group has for c to its own queue, so
// that something else can be queued after them.
func (c *connection) stopFollowing() {
	if o := c.outbox; o != nil && o.following != nil {
		o.cursor.Finish(&o.queue, o.following.group.letGo(o.following, anyEnd))
		o.following, o.cursor = nil, buffer.Cursor{}
	}
}

// caughtUp stops following a group that has no more for c, and reports whether c follows none.
func (c *connection) caughtUp() bool {
	o := c.outbox
	if m, at := o.following, o.cursor.Position(); m != nil && m.group.letGo(m, at) == at {
		o.following, o.cursor = nil, buffer.Cursor{}
	}
	return o.following == nil
}

func (c *connection) leaveGroups() {
	for u := c.user.Load(); u != nil && u.groups != nil; {
		u.groups.leave()
	}
}

func (m *member) leave() {
	c, g := m.conn, m.group
	if c.outbox != nil && c.outbox.following == m {
		c.stopFollowing()
	}
	if m.after != nil {
		m.after.before = m.before
	}
	if m.before != nil {
		m.before.after = m.after
	} else {
		c.user.Load().groups = m.after
	}
	m.before, m.after, m.left = nil, nil, true

	g.mu.Lock()
	delete(g.members, c)
	if i, last := int(m.place), len(g.idle)-1; i >= 0 {
		g.idle[i], g.idle[last].place = g.idle[last], m.place
		g.idle[last], g.idle = nil, g.idle[:last]
	}
	g.mu.Unlock()
	g.rest()
}

// Pacing.
//
// Adding to the log is far quicker than delivering from it, so a publisher could put
// healthy members past their limit in an instant. Therefore it reviews the members
// after each stride of bytes, and whenever one may have passed its limit. It sends
// for those that the reactors have not got round to. If it is flooding the group, it
// also waits for those whose queues are half full, for as long as they keep recovering.

const (
	maxStride = 256 << 10
	// patience is how long a review goes on waiting while no member recovers. A
	// stride that takes less time to publish is a flood.
	patience = 100 * time.Millisecond
	// reviewTick is how often a waiting review looks again.
	reviewTick = time.Millisecond
)

// A pace says when the next review is due. It is zero while the group rests.
type pace struct {
	stride int
	start  int64         // where in the log this stride began
	since  clock.Instant // and when
	safe   int64         // no member passes its limit until the log ends beyond this
}

func (p *pace) begin(end int64, stride int) {
	*p = pace{stride: stride, start: end, since: clock.Now(), safe: math.MaxInt64}
}

// allowFor needs c's lock held.
func (p *pace) allowFor(c *connection, end int64) {
	limit := c.settings.writeLimit
	p.stride = min(p.stride, max(limit/4, 1))
	p.safe = min(p.safe, end+int64(limit-c.unsent()))
}

func (p *pace) strideOver(end int64) bool { return end-p.start >= int64(p.stride) }
func (p *pace) reviewDue(end int64) bool  { return end > p.safe || p.strideOver(end) }

// review follows a message of the given size. The caller holds publishing.
func (g *Group) review(size int, skipped *connection) {
	end, now := g.log.End(), clock.Now()
	strideOver := g.pace.strideOver(end)
	flood := strideOver && now.Sub(g.pace.since) < patience
	g.pace.safe = math.MaxInt64 // a skipped member is idle, and is allowed for when it next gets a message

	g.mu.Lock()
	behind := g.visiting
	for _, m := range g.members {
		if m.conn != skipped {
			behind = append(behind, m)
		}
	}
	g.mu.Unlock()
	g.visiting = behind
	for waited := time.Duration(0); ; behind[0].conn.clock().Sleep(reviewTick) {
		before := len(behind)
		behind = slices.DeleteFunc(behind, func(m *member) bool { return m.review(size, flood, waited) })
		if len(behind) == 0 {
			break
		}
		if len(behind) == before || waited == 0 {
			waited += reviewTick
		}
	}
	clear(g.visiting)
	if g.visiting = g.visiting[:0]; strideOver {
		g.pace.start, g.pace.since = end, clock.Now()
	}
}

// review reports whether the publisher is done with m, or else is to wait for it.
func (m *member) review(size int, flood bool, waited time.Duration) (done bool) {
	c, g := m.conn, m.group
	c.mu.Lock()
	defer c.unlock()
	o, limit := c.outbox, c.settings.writeLimit
	if m.left || o == nil {
		return true
	}
	// The last message counts against the limit only if there was a queue before it.
	earlier := func() int { return c.unsent() - size }
	behind := func() bool { return earlier() > max(min(limit/2, limit-size), 0) }
	for (earlier() >= g.pace.stride || behind()) && c.push() > 0 { //nolint:revive // the condition does the work
	}
	over := earlier() > 0 && c.unsent() > limit
	if waited >= patience && behind() {
		o.slow = true
	}
	// A member of many groups can be flooded by all of them together.
	flood = flood || waited > 0 || (over && (o.stuckSince == 0 || !c.clock().Passed(o.stuckSince.Add(patience))))
	switch {
	case flood && behind() && !o.slow:
		return false
	case over:
		c.abort(ErrWriteBufferFull)
	default:
		g.pace.allowFor(c, g.log.End())
	}
	return true
}
