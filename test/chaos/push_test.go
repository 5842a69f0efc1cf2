package chaos

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	pushMembers = 12
	pushers     = 4
	pushSteps   = 80
	pushBits    = 17 // of the largest payload
)

// A pushID names a message. It goes on the wire, followed by a payload that it determines.
type pushID struct {
	Pusher, Step, Size uint32
	ToAll              bool
}

var pushPayloads = testkit.Pattern(1<<pushBits + pushSteps)

func (id pushID) payload() []byte { return pushPayloads[id.Step:][:id.Size] }

func (id pushID) encode() []byte {
	var b bytes.Buffer
	_ = binary.Write(&b, binary.BigEndian, id)
	return append(b.Bytes(), id.payload()...)
}

// A pushMember is a connection, with a model of what its peer must get.
type pushMember struct {
	c       netpoll.Connection
	peer    net.Conn
	flushed bool // the first pusher uses its Writer, so nobody may Write
	quits   int  // if positive, the peer leaves after so many messages

	want [pushers][]pushID
	got  []pushID
}

// runPushChaos has several goroutines send to the same connections in every way at
// once. Each peer must get whole messages, just those sent to it, in each sender's order.
func runPushChaos(t *testing.T, random dice) {
	serverTLS, clientTLS := testkit.TLSConfigs(t)
	servers := []*testkit.WatchedServer{
		testkit.ServeWatched(t, testkit.ConsumeAll),
		testkit.ServeWatched(t, testkit.ConsumeAll, netpoll.WithTLS(serverTLS)),
	}
	var (
		all              netpoll.Group
		members          [pushMembers]pushMember
		reading, pushing sync.WaitGroup
	)
	for i := range members {
		m, s := &members[i], servers[i%len(servers)]
		m.peer, m.flushed = testkit.DialNet(t, s.Addr), random.oneIn(2)
		require.NoError(t, m.peer.SetDeadline(time.Now().Add(chaosHang)))
		if s == servers[1] {
			m.peer = tls.Client(m.peer, clientTLS)
		}
		testkit.Send(t, m.peer, "hello")
		m.c = testkit.Await(t, s.Opened)
		testkit.ShrinkSendBuffer(m.c)
		require.NoError(t, all.Add(m.c))
		if random.oneIn(6) {
			m.quits = random.size(7)
		}
		reading.Add(1)
		go func(d dice) {
			defer reading.Done()
			assert.NoError(t, m.read(d))
		}(newDice(random.Int63()))
	}
	for id := uint32(0); id < pushers; id++ {
		pushing.Add(1)
		go func(id uint32, d dice) {
			defer pushing.Done()
			push(t, id, d, &all, &members)
		}(id, newDice(random.Int63()))
	}
	pushing.Wait()

	for i := range members {
		switch m := &members[i]; random.Intn(4) {
		case 0:
			_ = m.c.Close()
		case 1:
			_ = netpoll.CloseWrite(m.c) // the reader reports what is missing
		case 2:
			_ = m.peer.(interface{ CloseWrite() error }).CloseWrite()
		}
	}
	for _, s := range servers {
		require.NoError(t, s.Shutdown(testkit.Context(t)))
	}
	reading.Wait()
	assert.Zero(t, all.Len())

	var order []pushID
	for i := range members {
		if m := &members[i]; m.quits == 0 {
			toAll := m.check(t)
			if order == nil {
				order = toAll
			}
			require.Equal(t, order, toAll, "member %d saw another order", i)
		}
	}
}

func push(t *testing.T, pusher uint32, d dice, all *netpoll.Group, members *[pushMembers]pushMember) {
	var (
		own    netpoll.Group
		joined [pushMembers]bool
	)
	for step := uint32(0); step < pushSteps; step++ {
		id := pushID{Pusher: pusher, Step: step, Size: uint32(d.size(pushBits)), ToAll: d.oneIn(5)}
		message, i := id.encode(), d.Intn(pushMembers)
		m, to := &members[i], [pushMembers]bool{}
		var err error
		switch way := d.Intn(7); {
		case id.ToAll:
			all.Send(message)
			for i := range to {
				to[i] = true
			}
		case way == 0 && joined[i]:
			own.Remove(m.c)
			joined[i] = false
		case way <= 1:
			err, joined[i] = own.Add(m.c), true
		case way == 2:
			own.Send(message)
			to = joined
		case way == 3:
			own.SendExcept(message, m.c)
			to = joined
			to[i] = false
		case way == 4 && !m.flushed:
			_, err = m.c.Write(message)
			to[i] = true
		case way <= 5 && m.flushed && pusher == 0:
			_, err = m.c.Writer().WriteBinary(message)
			d.maybeStall()
			err = errors.Join(err, d.persist(true, m.c.SetWriteDeadline, m.c.Writer().Flush))
			to[i] = true
		default:
			err, to[i] = netpoll.Send(m.c, message), true
		}
		if clear(message); m.quits == 0 {
			assert.NoError(t, err)
		}
		for i, sent := range to {
			if sent {
				members[i].want[pusher] = append(members[i].want[pusher], id)
			}
		}
	}
}

func (m *pushMember) read(d dice) error {
	defer m.peer.Close() //nolint:errcheck // it may have been reset
	r, payload := bufio.NewReader(m.peer), make([]byte, 1<<pushBits)
	for m.quits == 0 || len(m.got) < m.quits {
		var id pushID
		switch err := binary.Read(r, binary.BigEndian, &id); {
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case id.Step >= pushSteps || id.Size > 1<<pushBits:
			return fmt.Errorf("no message begins here: %v", id)
		}
		if _, err := io.ReadFull(r, payload[:id.Size]); err != nil || !bytes.Equal(payload[:id.Size], id.payload()) {
			return errors.Join(fmt.Errorf("message %v is not whole", id), err)
		}
		if m.got = append(m.got, id); d.oneIn(4) {
			d.maybeStall()
		}
	}
	return nil
}

// check compares what arrived with the model, and returns the messages that were for all.
func (m *pushMember) check(t *testing.T) (toAll []pushID) {
	var got [pushers][]pushID
	for _, id := range m.got {
		if got[id.Pusher] = append(got[id.Pusher], id); id.ToAll {
			toAll = append(toAll, id)
		}
	}
	require.Equal(t, m.want, got)
	return toAll
}
