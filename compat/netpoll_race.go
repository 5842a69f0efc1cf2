//go:build race

package netpoll

import "github.com/netpoll/netpoll"

// SafeLinkBuffer is [netpoll.SafeLinkBuffer], which exists only in race builds.
type SafeLinkBuffer = netpoll.SafeLinkBuffer
