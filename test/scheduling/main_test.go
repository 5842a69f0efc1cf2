// Package scheduling tests that connections share pollers, and pollers share Ps, fairly.
package scheduling

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

func TestMain(m *testing.M) { testkit.Main(m) }
