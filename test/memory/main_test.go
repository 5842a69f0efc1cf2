// Package memory tests that what a connection costs is in proportion to the bytes it holds.
package memory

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
