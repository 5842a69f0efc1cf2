// Package race provides a lock that exists only for the race detector.
package race
