package interop

import (
	"io"
	"strings"
	"testing"

	compat "github.com/cloudwego/netpoll"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

// NewIOReader is the one function of compat that is more than a forward.
func TestCompatIOReaderServesOnlyWhatIsBuffered(t *testing.T) {
	r := compat.NewReader(io.MultiReader(strings.NewReader("buffered"), strings.NewReader("still in the source")))
	_, err := r.Peek(1)
	require.NoError(t, err)
	got, err := io.ReadAll(compat.NewIOReader(r))
	require.NoError(t, err)
	assert.Equal(t, "buffered", string(got))

	conn, _ := testkit.Pair(t, "tcp")
	assert.Same(t, conn.Reader(), compat.NewIOReader(conn.Reader()))
}
