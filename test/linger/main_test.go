// Package linger tests what becomes of output that is on its way when a connection closes.
package linger

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

func TestMain(m *testing.M) { testkit.Main(m) }
