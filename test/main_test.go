// Package test is the black-box suite. It drives the public API over real sockets,
// with a file for each feature. The slow parts are the packages below it, so that
// they run side by side. What they share is in internal/testkit.
package test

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
