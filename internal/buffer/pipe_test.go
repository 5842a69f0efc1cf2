package buffer

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSliceOutlivesItsSourceAndIsReadOnly(t *testing.T) {
	var source, slice Pipe
	copy(source.Extend(3*kiB), noise)
	require.True(t, source.Flush())
	slice.InitSlice(&source.Reader, 2*kiB)
	source.Reset()
	require.Zero(t, source.Len()+source.footprint())
	_, _ = source.Malloc(3 * kiB) // which would zero the slice's bytes, were their block reused

	sameBytes(t, noise[:2*kiB], slice.Next(2*kiB))
	slice.Release()
	require.Zero(t, slice.footprint())
	slice.Write(noise[:1])
	require.False(t, slice.Flush())
	require.Zero(t, slice.Len())
}

func TestSliceMovesARemnantOutOfALargeBlock(t *testing.T) {
	var source, slice Pipe
	copy(source.Extend(miB), noise)
	source.Flush()
	slice.InitSlice(&source.Reader, miB)
	slice.Skip(miB-10, nil)
	slice.Release()
	require.LessOrEqual(t, slice.footprint(), 256)
	sameBytes(t, noise[miB-10:miB], slice.Next(10))
}

func TestCompactFreesAJoinedBlockAndWritingGoesOn(t *testing.T) {
	var p Pipe
	p.Write(noise[:miB/2])
	p.Write(noise[miB/2 : miB])
	p.Flush()
	p.Peek(miB)
	p.Skip(miB-10, nil)
	p.Compact()
	p.Release()
	require.LessOrEqual(t, p.footprint(), 256)
	p.Write(noise[miB:][:10])
	p.Flush()
	sameBytes(t, noise[miB-10:][:20], p.Next(20))
}

func TestExpectSizesTheNextBlockWithinBounds(t *testing.T) {
	firstBlock := func(expect func(*Pipe)) int {
		var p Pipe
		expect(&p)
		p.Extend(1)
		return p.tail.Size()
	}
	require.Equal(t, 512, firstBlock((*Pipe).ExpectLittle))
	require.Equal(t, 64*kiB, firstBlock(func(p *Pipe) { p.Expect(64 * kiB) }))
	require.Equal(t, maxSizeHint, firstBlock(func(p *Pipe) { p.Expect(1 << 30) }))
}
