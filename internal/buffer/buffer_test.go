package buffer

import (
	"bytes"
	"fmt"
	"math/rand"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/race"
)

const kiB, miB = 1 << 10, 1 << 20

// noise never repeats, so a lost, doubled or misplaced piece shows in a comparison.
// No test changes it.
var noise = func() []byte {
	p := make([]byte, 4*miB)
	rand.New(rand.NewSource(1)).Read(p)
	return p
}()

// someNoise returns a piece of noise that is not empty. Most are short, and a few
// are longer than any threshold in the package.
func someNoise(rng *rand.Rand) []byte {
	n := 1 + rng.Intn([]int{4, 4, 100, 100, 100, 3 * kiB, 3 * kiB, 10 * kiB, 40 * kiB, 400 * kiB}[rng.Intn(10)])
	return noise[rng.Intn(len(noise)-n):][:n]
}

// eachSeed runs a model test. A failure names its seed, which -run can select.
func eachSeed(t *testing.T, test func(t *testing.T, rng *rand.Rand)) {
	for seed := int64(0); seed < 20; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { test(t, rand.New(rand.NewSource(seed))) })
	}
}

// sameBytes is require.Equal without printing megabytes.
func sameBytes(t *testing.T, want, got []byte) {
	t.Helper()
	if !bytes.Equal(want, got) {
		t.Fatalf("got %d bytes that differ from the %d wanted", len(got), len(want))
	}
}

// An arrival is a Source that holds the bytes still to be read.
type arrival []byte

func (a *arrival) Recv(p []byte) (int, error) {
	n := copy(p, *a)
	*a = (*a)[n:]
	return n, nil
}

// feed passes all of p through Fill.
func feed(q *Input, p []byte, awaited int) (reads int) {
	for from := arrival(p); len(from) > 0; reads++ {
		_, _ = q.Fill(&from, len(from), awaited)
	}
	return reads
}

// chainSize returns how much memory a chain keeps alive.
func chainSize(b *block.Block) (size int) {
	for ; b != nil; b = b.Next {
		size += b.Size()
	}
	return size
}

// Every idle connection holds one of each.
func TestQueuesStaySmall(t *testing.T) {
	require.LessOrEqual(t, int(unsafe.Sizeof(Input{})), 96)
	require.LessOrEqual(t, int(unsafe.Sizeof(Output{})), 48)
}

func TestSteadyTrafficDoesNotAllocate(t *testing.T) {
	if race.Enabled {
		t.Skip("sync.Pool drops blocks at random in race builds")
	}
	var (
		in   Input
		out  Output
		from arrival
	)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		from = noise[:100]
		n, _ := in.Fill(&from, miB, 0)
		out.Write(in.Next(n))
		out.Write(noise[:2*MaxCopy])
		in.EndLoans()
		in.Shrink()
		out.Commit()
		out.Discard(out.Unsent())
	}))
}
