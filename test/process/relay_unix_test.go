//go:build unix

package process

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/testkit"
)

func TestRelayThatIsHeldUpUsesNoCPU(t *testing.T) {
	testkit.InOwnProcess(t, func() {
		src, sender := testkit.Pair(t, "tcp")
		dst, receiver := testkit.Pair(t, "tcp")
		copied := testkit.Go(func() error { _, err := io.Copy(dst, src); return err })
		sent := testkit.WriteUntilBlocked(t, sender)
		expectIdleCPU(t)

		testkit.CloseWrite(t, sender)
		testkit.Expect(t, receiver, sent)
		require.NoError(t, testkit.Await(t, copied))
	})
}
