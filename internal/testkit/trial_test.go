package testkit

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A verdict stands in for a test, and notes whether it was failed.
type verdict struct {
	testing.TB
	failed bool
}

func (v *verdict) Fatal(...any) {
	v.failed = true
	runtime.Goexit()
}

func TestOnlyASpoiledTrialIsForgiven(t *testing.T) {
	missed, spoiled := errors.New("missed"), fmt.Errorf("%w: late", ErrSpoiled)
	for name, tc := range map[string]struct {
		slack time.Duration
		first error
		fails bool
	}{
		"a pass":             {time.Hour, nil, false},
		"a miss on time":     {time.Hour, missed, true},
		"a miss in a stall":  {-time.Hour, missed, false},
		"a bad precondition": {time.Hour, spoiled, false},
	} {
		v, next, done := &verdict{TB: t}, tc.first, make(chan struct{})
		slack := tc.slack
		go func() {
			defer close(done)
			TimedTrial(v, slack, func() (err error) {
				err, next = next, nil
				return err
			})
		}()
		Await(t, done)
		assert.Equal(t, tc.fails, v.failed, name)
	}
}
