// Package shutdown tests what Shutdown waits for, and what it does not.
package shutdown

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

func TestMain(m *testing.M) { testkit.Main(m) }
