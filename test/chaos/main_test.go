// Package chaos runs random sessions, and injects faults under the tag netpoll_debug.
package chaos

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
	giB = 1 << 30
)

func TestMain(m *testing.M) { testkit.Main(m) }
