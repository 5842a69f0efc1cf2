//go:build netpoll_debug

package buffer

import (
	"math/rand"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/block"
)

func TestModelsReleaseEveryBlock(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection would take a lost block off the count
	for _, run := range []func(*testing.T, *rand.Rand){runInputModel, runOutputModel} {
		before := block.OnLoan()
		run(t, rand.New(rand.NewSource(1)))
		require.LessOrEqual(t, block.OnLoan(), before)
	}
}
