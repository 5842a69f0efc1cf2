package transport

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// crypto/tls writes an answer to each key update that it reads, whether or not the peer reads those.
func TestBacklogForAPeerThatNeverReadsIsBounded(t *testing.T) {
	w, answers := &wire{inner: new(tube)}, make([]byte, 1<<10)
	for taken := 0; ; taken += len(answers) {
		require.Less(t, taken, 2*maxBacklog)
		if _, err := w.Write(answers); err != nil {
			require.Greater(t, taken, 2*sealSize, "an ordinary Send must fit")
			return
		}
		require.Equal(t, ErrWouldBlock, w.flush(false))
	}
}
