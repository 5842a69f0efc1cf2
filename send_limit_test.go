//go:build netpoll_debug && unix && !netpoll_portable

package netpoll_test

import (
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/testkit"
)

func TestWriteOf2GiBIsSplit(t *testing.T) {
	huge, err := unix.Mmap(-1, 0, min(2*giB, math.MaxInt), unix.PROT_READ, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Skipf("no room for the mapping: %v", err)
	}
	defer unix.Munmap(huge) //nolint:errcheck // it was mapped just now
	c, peer := checkedPair(t)
	inject(t, func(call sys.Call, size int) (int, error) {
		if call == sys.CallSend && size >= math.MaxInt32 {
			return 0, syscall.EINVAL // as darwin does
		}
		return 0, nil
	})
	written := writeInBackground(c, huge)
	testkit.Quiet(t, written, "end of the write")
	testkit.Expect(t, peer, make([]byte, miB))
	require.NoError(t, c.Close())
	require.Error(t, testkit.Await(t, written))
}
