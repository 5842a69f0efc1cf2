// Package listener tests accepting: listeners of every kind, restarts, and the
// addresses and socket options that connections start with.
package listener

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
