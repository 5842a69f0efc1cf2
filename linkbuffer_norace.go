//go:build !race

package netpoll

type raceMutex struct{}

func (raceMutex) Lock()   {}
func (raceMutex) Unlock() {}
