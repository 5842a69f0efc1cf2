package sched

import (
	"runtime"
	"time"

	"github.com/netpoll/netpoll/internal/clock"
)

const (
	// spinTime is about what it costs a thread to sleep and be woken.
	spinTime = 50 * time.Microsecond
	// The number of quick exchanges in a row that must come before a spin.
	leastProof, mostProof = 4, 1024
	// longLoan is how long only a thread that computes keeps a core that it is offered.
	longLoan = time.Millisecond
	// worthALoan is how many events show that such a loan has gathered a round, and was no loss.
	worthALoan = 16
	// loanShare bounds the time that is lost to such threads, as one part in so many.
	loanShare = 32
)

// A spinner polls without sleeping for the next message of a quick exchange on one
// connection, the only traffic for which that gains more than it costs.
//
// A spin that finds nothing may itself be the cause, by keeping the peer or another
// goroutine off the core. So each one doubles the proof that the next needs.
type spinner struct {
	streak int  // quick exchanges in a row
	doubt  int  // how many more than leastProof are needed
	spun   bool // the latest wait for events was a spin that found some

	offerAfter clock.Instant // the core is not offered to other threads before this
}

// poll spins if the traffic calls for it, and reports whether events came.
func (s *spinner) poll(p Poller, lone bool) bool {
	if s.spun = false; !lone {
		s.streak = 0
		return false
	}
	if s.streak = min(s.streak+1, mostProof); s.streak < leastProof+s.doubt {
		return false
	}
	start := clock.Now()
	for spent := time.Duration(0); spent < spinTime; spent = clock.Now().Sub(start) {
		if p.Poll(0) {
			s.spun, s.doubt = true, s.doubt*3/4
			return true
		}
		runtime.Gosched()       // cheap, since nobody spins on a contended P, and it lets whatever else is runnable go ahead
		if spent > spinTime/2 { // the peer is late, and may be waiting for this very core
			s.offerCore()
		}
	}
	s.streak, s.doubt = 0, min(2*s.doubt+leastProof, mostProof-leastProof)
	return false
}

// slept takes the length of a sleep, which includes the time to wake.
func (s *spinner) slept(d time.Duration) {
	if s.spun = false; d > 2*spinTime {
		s.streak = 0
	}
}

// glance offers the core to other threads a few times, and reports whether events
// came meanwhile. With more Ps than cores, the thread that holds the rest of the
// work is often waiting for this core. Letting it run gathers a round of events,
// where sleeping would have this thread woken, and take the core, for each one.
func (s *spinner) glance(p Poller) (found bool) {
	for i := 0; i < 4 && !found && s.offerCore(); i++ {
		found = p.Poll(0)
	}
	return found
}

// offerCore lets other threads run, and reports whether it did. A thread that computes
// keeps the core for a whole time slice, whereas it must give way to one that wakes
// from a sleep. So after a long loan for few events, no offer is made for a while.
func (s *spinner) offerCore() bool {
	from := clock.Now()
	if from < s.offerAfter {
		return false
	}
	yieldCore()
	if loan := clock.Now().Sub(from); loan > longLoan {
		s.offerAfter = from.Add(loanShare * min(loan, timeSlice))
	}
	return true
}
