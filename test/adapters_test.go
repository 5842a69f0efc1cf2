package test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

var errAdapted = errors.New("the adapted value failed")

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestNewReaderServesAnySource(t *testing.T) {
	body := testkit.Pattern(10_000)
	line := strings.Repeat("x", 5000) + "\n"
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"whole":           func(r io.Reader) io.Reader { return r },
		"byte by byte":    iotest.OneByteReader,
		"data with error": iotest.DataErrReader,
	} {
		t.Run(name, func(t *testing.T) {
			r := netpoll.NewReader(wrap(strings.NewReader(line + "abcdefgh" + string(body))))
			got, err := r.Until('\n')
			require.NoError(t, err)
			assert.Equal(t, line, string(got))
			peeked, _ := r.Peek(2)
			first, _ := r.ReadByte()
			text, _ := r.ReadString(2)
			require.NoError(t, r.Skip(1))
			copied, _ := r.ReadBinary(2)
			assert.Equal(t, []string{"ab", "a", "bc", "ef"}, []string{string(peeked), string(first), text, string(copied)})
			child, err := r.Slice(2)
			require.NoError(t, err)
			testkit.ExpectNext(t, r, body)
			require.NoError(t, r.Release())
			testkit.ExpectNext(t, child, "gh")

			_, err = r.Next(1)
			assert.ErrorIs(t, err, netpoll.ErrEOF)
			assert.EqualError(t, err, "EOF")
		})
	}
}

func TestNewReaderReadsOnlyWhatItNeeds(t *testing.T) {
	calls := 0
	r := netpoll.NewReader(readerFunc(func(p []byte) (int, error) {
		calls++
		return copy(p, "abcd"), nil
	}))
	assert.Zero(t, r.Len())
	assert.Zero(t, calls)
	testkit.ExpectNext(t, r, "abcda")
	assert.Equal(t, 3, r.Len())
	testkit.ExpectNext(t, r, "bcd")
	assert.Equal(t, 2, calls)
}

func TestNewReaderErrorsAreNotSticky(t *testing.T) {
	r := netpoll.NewReader(iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("ab"))))
	_, err := r.Next(2)
	assert.Same(t, iotest.ErrTimeout, err)
	testkit.ExpectNext(t, r, "ab")
}

func TestNewReaderImpossibleLengths(t *testing.T) {
	r := netpoll.NewReader(strings.NewReader("abc"))
	_, err := r.Peek(3)
	require.NoError(t, err)
	checkImpossibleLengths(t, r, 4, 1<<30, math.MaxInt)
}

func TestNewReaderGivesUpOnASourceWithoutProgress(t *testing.T) {
	r := netpoll.NewReader(readerFunc(func([]byte) (int, error) { return 0, nil }))
	assert.Error(t, testkit.Await(t, testkit.Go(func() error { return r.Skip(1) })))
}

func TestNewWriterFlushesInOneWrite(t *testing.T) {
	var writes []string
	w := netpoll.NewWriter(testkit.WriterFunc(func(p []byte) (int, error) {
		writes = append(writes, string(p))
		return len(p), nil
	}))
	long := strings.Repeat("x", 5000)
	head, err := w.Malloc(2)
	require.NoError(t, err)
	require.NoError(t, w.WriteDirect([]byte("-"), 1))
	require.NoError(t, w.WriteByte('c'))
	_, err = w.WriteString(long + "dropped")
	require.NoError(t, err)
	require.NoError(t, w.MallocAck(w.MallocLen()-len("dropped")))
	require.NoError(t, w.Append(bufferOf(t, "end")))
	copy(head, "ab")
	assert.Empty(t, writes)

	require.NoError(t, w.Flush())
	assert.Equal(t, []string{"a-bc" + long + "end"}, writes)
	assert.Zero(t, w.MallocLen())
}

func TestNewWriterKeepsWhatWasNotTaken(t *testing.T) {
	var taken bytes.Buffer
	w := netpoll.NewWriter(testkit.WriterFunc(func(p []byte) (int, error) {
		if taken.Len() == 0 {
			taken.Write(p[:2])
			return 2, errAdapted
		}
		return taken.Write(p)
	}))
	testkit.Pend(t, w, "abcde")
	assert.Same(t, errAdapted, w.Flush())
	testkit.Pend(t, w, "f")
	require.NoError(t, w.Flush())
	assert.Equal(t, "abcdef", taken.String())
}

func TestNewReadWriterKeepsDirectionsApart(t *testing.T) {
	var sent bytes.Buffer
	out := bufio.NewWriter(&sent)
	rw := netpoll.NewReadWriter(bufio.NewReadWriter(bufio.NewReader(strings.NewReader("in")), out))
	testkit.Pend(t, rw, "out")
	require.NoError(t, rw.Flush())
	assert.Zero(t, rw.Len())
	testkit.ExpectNext(t, rw, "in")
	assert.Zero(t, sent.Len(), "the destination itself is never flushed")
	require.NoError(t, out.Flush())
	assert.Equal(t, "out", sent.String())
}

func TestNewIOReader(t *testing.T) {
	data := testkit.Pattern(10_000)
	for name, r := range map[string]netpoll.Reader{
		"LinkBuffer":    bufferOf(t, data[:5000], data[5000:]),
		"foreign":       struct{ netpoll.Reader }{bufferOf(t, data)},
		"NewReader":     netpoll.NewReader(iotest.DataErrReader(bytes.NewReader(data))),
		"NewReadWriter": netpoll.NewReadWriter(bytes.NewBuffer(data)),
	} {
		assert.NoError(t, iotest.TestReader(netpoll.NewIOReader(r), data), name)
	}
	_, err := netpoll.NewIOReader(netpoll.NewReader(iotest.ErrReader(errAdapted))).Read(make([]byte, 1))
	assert.Same(t, errAdapted, err)
}

func TestNewIOWriterCopiesAndFlushes(t *testing.T) {
	rw := netpoll.NewIOReadWriter(struct{ netpoll.ReadWriter }{netpoll.NewLinkBuffer()})
	reused := testkit.Pattern(10_000)
	n, err := rw.Write(reused)
	require.NoError(t, err)
	assert.Equal(t, len(reused), n)
	clear(reused)
	testkit.Expect(t, rw, testkit.Pattern(10_000))

	failing := netpoll.NewWriter(testkit.WriterFunc(func([]byte) (int, error) { return 0, errAdapted }))
	n, err = netpoll.NewIOWriter(failing).Write([]byte("x"))
	assert.Zero(t, n)
	assert.Same(t, errAdapted, err)
}

func TestIOAdaptersReturnAConnectionItself(t *testing.T) {
	testkit.CheckLeaks(t)
	c, _ := testkit.Pair(t, "tcp")
	assertSameValue(t, c, netpoll.NewIOReader(c.Reader()))
	assertSameValue(t, c, netpoll.NewIOWriter(c.Writer()))
	assertSameValue(t, c, netpoll.NewIOReadWriter(c.(netpoll.ReadWriter)))
}
