// Package process tests what belongs to the whole process: settings, the log,
// statistics, descriptors and CPU time.
package process

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

func TestMain(m *testing.M) { testkit.Main(m) }
