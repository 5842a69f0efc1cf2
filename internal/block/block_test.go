package block

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachClassHasOneSizeThatFitsClosely(t *testing.T) {
	sizes := map[uint8]int{}
	for n := 1; n <= maxSize; n += 1 + n/50 {
		class, size := classOf(n)
		require.GreaterOrEqual(t, size, n)
		require.LessOrEqual(t, size, max(minSize, n+n/4))
		if known, ok := sizes[class]; ok {
			require.Equal(t, known, size, "class %d", class)
		}
		sizes[class] = size
	}
	require.Len(t, sizes, unpooled-firstClass)
	require.NotContains(t, sizes, uint8(headerClass))
	require.NotContains(t, sizes, uint8(unpooled))
}

func TestViewKeepsMemoryFromReuse(t *testing.T) {
	b := Copy([]byte("kept"))
	view := b.View(b.Bytes())
	b.Release()
	other := Copy([]byte("lost"))
	require.Equal(t, "kept", string(view.Bytes()))
	other.Release()
	view.Release()
}
