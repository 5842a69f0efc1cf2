//go:build go1.25

package bubble

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/cork"
	"github.com/netpoll/netpoll/internal/sched"
	"github.com/netpoll/netpoll/internal/testkit"
)

// Through the public API, a fault in these parts would show only as lost time.

type corkedSocket chan struct{}

func (s corkedSocket) Uncork() { s <- struct{}{} }

func TestCorkGoesByRealTime(t *testing.T) {
	var (
		timer  cork.Timer
		state  cork.State
		socket = make(corkedSocket)
	)
	synctest.Test(t, func(*testing.T) { timer.Note(&state, socket) })
	testkit.Await(t, socket)
}

// A countingPoller always has events, and counts the polls that would not have slept.
type countingPoller struct{ wakeful int }

func (*countingPoller) Rouse() {}

func (p *countingPoller) Poll(limit time.Duration) bool {
	if limit != sched.Sleep {
		p.wakeful++
	}
	return true
}

func TestPollerNeverSpinsOnAClockThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var poller countingPoller
		turns, err := sched.NewTurns(&poller)
		require.NoError(t, err)
		defer turns.Close()
		turns.AwaitEvents(1, true)
		assert.Zero(t, poller.wakeful)
	})
}
