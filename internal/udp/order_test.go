package udp

import (
	"math/rand"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/worker"
)

// Datagrams arrive between tasks and during handlers, and the tasks run in any order.
func TestEachSenderKeepsItsOrderAndLeavesNothingBehind(t *testing.T) {
	const senders = 4
	for seed := int64(0); seed < 50; seed++ {
		var (
			dice              = rand.New(rand.NewSource(seed))
			p                 *Port
			tasks             []worker.Task
			admitted, handled [senders][]byte
			left              = 200
		)
		arrive := func() {
			for n := min(dice.Intn(3), left); n > 0; n, left = n-1, left-1 {
				id, dropped := dice.Intn(senders), p.service.Dropped.Load()
				m := sys.Message{Data: make([]byte, 1+dice.Intn(150)), Peer: netip.AddrPortFrom(client.Addr(), uint16(id))}
				m.Data[0] = byte(left)
				if tasks = p.admit([]sys.Message{m}, tasks); p.service.Dropped.Load() == dropped {
					admitted[id] = append(admitted[id], m.Data[0])
				}
				require.LessOrEqual(t, p.active.count, maxActive)
				require.LessOrEqual(t, p.active.bytes, maxActiveBytes)
			}
		}
		p, _ = newPort(func(r *Request) {
			handled[r.From.Port()] = append(handled[r.From.Port()], r.Data()[0])
			arrive()
		})
		p.service.Ordered = true
		for left > 0 || len(tasks) > 0 {
			if arrive(); len(tasks) > 0 {
				i := dice.Intn(len(tasks))
				task := tasks[i]
				tasks = append(tasks[:i], tasks[i+1:]...)
				task.Run()
			}
		}
		require.Equal(t, admitted, handled, "seed %d", seed)
		require.Empty(t, p.senders)
		require.Zero(t, p.active)
		require.Zero(t, p.queuedBatches.Load())
	}
}
