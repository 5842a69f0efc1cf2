// Package linger tests what becomes of output that is on its way when a connection closes.
package linger

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
