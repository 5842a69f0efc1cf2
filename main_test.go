package netpoll_test

import (
	"testing"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
