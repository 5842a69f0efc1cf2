// Package sched decides how a reactor shares Ps, the runtime's permits to run Go
// code, with the rest of the process.
//
// # What the runtime does
//
// A P runs the goroutine that was woken last on it, then those in its own queue,
// then those in the global queue. Only when all are empty does it look for ready
// sockets, which are otherwise left to a check every 10 ms. A goroutine that
// yields or is preempted joins the global queue. So where other goroutines
// compute, giving up the P once means waiting 10 to 20 ms for each of them, and a
// reactor that gave it up after each round of events would serve one round in that time.
//
// # Within a turn
//
// A reactor therefore keeps the P for a turn, and passes it around inside. The
// poller wakes a worker and parks, which runs that worker next. The worker wakes
// the poller as it begins the round's last task, which runs the poller as soon as
// that task ends or blocks. A goroutine that was waiting on a socket does the same
// through [Cond]. The poller waits only for work to begin and never for it to
// end, so a handler that blocks cannot hold it up. Idle Ps steal from this chain,
// which is how handlers come to run in parallel.
//
// # Between turns
//
// Preemption hardly limits such a chain, since another of its goroutines goes on.
// So the reactor ends its turn itself, and notes how long it is away. Its next turn
// is twice that, from 0.5 ms to 60 ms. In a calm process it is hardly away at
// all, and others wait for a short turn, or for up to 10 ms after it has slept. A
// lone computing goroutine keeps a third of the P, and more of them keep more.
// Time that went to other reactors does not count, or two on one P would drive each
// other's turns up to the longest.
//
// # Without events
//
// A poller that finds no events normally sleeps. It first waits a little, keeping
// the P, in the two cases where coming back would cost more than the wait: when
// other goroutines would take the P for milliseconds, and when one connection is
// trading messages faster than a thread can sleep and wake.
package sched
