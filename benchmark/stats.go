package main

import (
	"math"
	"slices"
)

// median returns NaN for no values, so that whatever is derived from a missing result is missing too.
func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// spread returns half the range, as a percentage of the median.
func spread(values []float64) float64 {
	return 50 * (slices.Max(values) - slices.Min(values)) / median(values)
}

func geometricMean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(values)))
}
