package netpoll

// PollerSettings returns the settings that no public call shows.
func PollerSettings() (edgeTriggered, random bool) {
	return pollers.edgeTriggered.Load(), pollers.random.Load()
}
