package cork

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

type socket chan struct{}

func (s socket) Uncork() { s <- struct{}{} }

func TestTimerUncorksEachTime(t *testing.T) {
	var (
		timer Timer
		state State
	)
	s := make(socket, 1)
	for i := 0; i < 3; i++ {
		assert.False(t, state.Clear())
		timer.Note(&state, s)
		select {
		case <-s:
		case <-time.After(20 * time.Second):
			t.Fatal("the socket stayed corked")
		}
	}
}

func TestClearedSocketIsLeftAlone(t *testing.T) {
	timer := Timer{timer: time.NewTimer(time.Hour)} // which calls nothing
	var state State
	s := make(socket, 1)
	timer.Note(&state, s)
	assert.True(t, state.Clear())
	timer.uncorkAll()
	assert.Empty(t, s)
}
