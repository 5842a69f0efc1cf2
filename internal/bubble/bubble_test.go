package bubble

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// If a real clock passed for a bubble's, no goroutine would be outside, and each would ask another.
func TestOnlyABubblesClockIsFake(t *testing.T) {
	assert.False(t, isFake(time.Now()))
	for year, fake := range map[int]bool{1601: false, 2000: true, 2100: true, 2158: false} {
		assert.Equal(t, fake, isFake(time.Date(year, time.January, 1, 0, 0, 0, 0, time.UTC)), year)
	}
}
