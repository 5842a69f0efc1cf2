// Package race holds what exists only for the race detector.
package race
