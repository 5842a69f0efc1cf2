package testkit

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

// A trial is a part of a test that a loaded machine can spoil. It fails the test
// itself on a result that no delay could explain, and returns an error if it misses
// a bound. A miss fails the test too, unless there is evidence that it proves nothing.

// ErrSpoiled is wrapped by the error of a trial that saw that its precondition did not hold.
var ErrSpoiled = errors.New("the trial was spoiled")

// A quick trial has to pass several times, so that a fault that strikes only
// sometimes is found in one run.
const (
	mostPasses = 10
	passesTime = 100 * time.Millisecond
)

// Trial runs trial until it has passed, and fails the test on any error but ErrSpoiled.
func Trial(tb testing.TB, trial func() error) {
	tb.Helper()
	start := time.Now()
	for passes := 0; passes == 0 || (passes < mostPasses && time.Since(start) < passesTime); {
		switch err := trial(); {
		case err == nil:
			passes++
		case !errors.Is(err, ErrSpoiled):
			tb.Fatal(err)
		case time.Since(start) > Hang:
			tb.Fatalf("no trial has passed in %v, and the last gave: %v", Hang, err)
		default:
			tb.Log(err)
		}
	}
}

// TimedTrial is Trial for a bound that a sound library misses only if it is held up
// for slack or longer. A miss counts as spoiled if the machine did hold it up so long.
func TimedTrial(tb testing.TB, slack time.Duration, trial func() error) {
	tb.Helper()
	Trial(tb, func() error {
		var err error
		stall := stallDuring(func() { err = trial() })
		switch {
		case err == nil:
			return nil
		case stall >= slack:
			return fmt.Errorf("%w by a stall of %v: %w", ErrSpoiled, stall, err)
		}
		return fmt.Errorf("%w (the machine stalled for only %v)", err, stall)
	})
}

// Within returns an error unless what took less than bound.
func Within(bound, took time.Duration, what string) error {
	if took >= bound {
		return fmt.Errorf("%s took %v, and the bound is %v", what, took, bound)
	}
	return nil
}
