//go:build go1.25 && !go1.27

// Package synctest needs the timers of Go 1.23, which this module's go directive
// would turn off. From Go 1.27 there are no others, and no setting.
//go:debug asynctimerchan=0

package bubble
