package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStatistics(t *testing.T) {
	assert.Equal(t, 2.0, median([]float64{9, 1, 2}))
	assert.Equal(t, 2.5, median([]float64{9, 1, 2, 3}))
	assert.True(t, math.IsNaN(median(nil)))
	assert.InDelta(t, 15, spread([]float64{100, 90, 120}), 1e-9)
	assert.InDelta(t, 4, geometricMean([]float64{1, 2, 32}), 1e-9)
}
