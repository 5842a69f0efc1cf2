package test

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
	"github.com/netpoll/netpoll/internal/testkit"
)

// moreThanFits is beyond what the kernel buffers for a peer that does not read.
const moreThanFits = 64 << 20

// fileOf returns a file that starts with data and is padded with zeros to size.
func fileOf(t *testing.T, data []byte, size int) *os.File {
	path := filepath.Join(t.TempDir(), "source")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	require.NoError(t, os.Truncate(path, int64(size)))
	file, err := os.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

type copied struct {
	n   int64
	err error
}

func goCopy(dst io.Writer, src io.Reader) <-chan copied {
	return testkit.Go(func() copied {
		n, err := io.Copy(dst, src)
		return copied{n, err}
	})
}

func expectCopied(t *testing.T, result <-chan copied, n int) {
	t.Helper()
	require.Equal(t, copied{n: int64(n)}, testkit.Await(t, result))
}

func offsetOf(t *testing.T, file *os.File) int64 {
	offset, err := file.Seek(0, io.SeekCurrent)
	require.NoError(t, err)
	return offset
}

func TestCopyFileFollowsPendingOutput(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		c, peer := testkit.Pair(t, network)
		for _, size := range []int{0, 1, 5<<20 + 1} {
			data := testkit.Pattern(size)
			testkit.Pend(t, c.Writer(), "header")
			result := goCopy(c, fileOf(t, data, size))
			testkit.Expect(t, peer, "header"+string(data))
			expectCopied(t, result, size)
		}
	})
}

func TestCopyFileKeepsToOffsetAndLimit(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	data := testkit.Pattern(3 << 20)
	file := fileOf(t, data, len(data))
	offset := 1000
	_, err := file.Seek(int64(offset), io.SeekStart)
	require.NoError(t, err)
	for _, limit := range []int{0, 7, 1<<20 + 3, len(data)} {
		part, want := &io.LimitedReader{R: file, N: int64(limit)}, data[offset:min(offset+limit, len(data))]
		result := goCopy(c, part)
		testkit.Expect(t, peer, want)
		expectCopied(t, result, len(want))
		offset += len(want)
		assert.EqualValues(t, limit-len(want), part.N)
		assert.EqualValues(t, offset, offsetOf(t, file))
	}
}

func TestCopyFileStopsAtTheDeadlineAndCanResume(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	data := testkit.Pattern(moreThanFits / 2)
	file := fileOf(t, data, len(data))
	require.NoError(t, c.SetWriteDeadline(time.Now().Add(testkit.Moment)))
	first := testkit.Await(t, goCopy(c, file))
	require.ErrorIs(t, first.err, os.ErrDeadlineExceeded)

	require.NoError(t, c.SetWriteDeadline(time.Time{}))
	_, err := file.Seek(first.n, io.SeekStart)
	require.NoError(t, err)
	rest := goCopy(c, file)
	testkit.Expect(t, peer, data)
	expectCopied(t, rest, len(data)-int(first.n))
}

func TestCopyFileEndsWithTheConnection(t *testing.T) {
	for name, end := range map[string]func(t *testing.T, c, peer net.Conn){
		"close": func(t *testing.T, c, _ net.Conn) { require.NoError(t, c.Close()) },
		"reset": func(t *testing.T, _, peer net.Conn) { testkit.Reset(t, peer) },
	} {
		t.Run(name, func(t *testing.T) {
			c, peer := testkit.CheckedPair(t)
			result := goCopy(c, fileOf(t, []byte("x"), moreThanFits))
			testkit.Expect(t, peer, "x")
			end(t, c, peer)
			assert.ErrorIs(t, testkit.Await(t, result).err, netpoll.ErrConnClosed)
		})
	}
}

func TestCopyFileTakesConstantMemory(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	file, before := fileOf(t, nil, moreThanFits), testkit.LiveHeap()
	result := goCopy(c, file)
	for part := 0; part < 4; part++ {
		testkit.Quiet(t, result, "end of the copy")
		assert.Less(t, testkit.LiveHeap()-before, int64(2<<20))
		_, err := io.CopyN(io.Discard, peer, moreThanFits/16)
		require.NoError(t, err)
	}
	_, err := io.CopyN(io.Discard, peer, moreThanFits*3/4)
	require.NoError(t, err)
	expectCopied(t, result, moreThanFits)
}

// An unreadableFile can be sent only by the kernel.
type unreadableFile struct{ *os.File }

func (unreadableFile) Read([]byte) (int, error) { return 0, io.EOF }

func TestCopyFileBypassesUserSpace(t *testing.T) {
	if runtime.GOOS != "linux" || testkit.Portable {
		t.Skip("sendfile is used only by the poller on Linux")
	}
	c, peer := testkit.CheckedPair(t)
	n, err := c.(io.ReaderFrom).ReadFrom(unreadableFile{fileOf(t, []byte("direct"), 6)})
	require.Equal(t, copied{n: 6}, copied{n, err})
	testkit.Expect(t, peer, "direct")
}

func TestCopyFromWhatIsNotARegularFile(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	data := testkit.Pattern(300 << 10)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	go func() {
		_, _ = w.Write(data)
		_ = w.Close()
	}()
	result := goCopy(c, r)
	testkit.Expect(t, peer, data)
	expectCopied(t, result, len(data))

	directory, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer directory.Close()
	assert.Error(t, testkit.Await(t, goCopy(c, directory)).err)
	assert.True(t, c.IsActive(), "the source's error is not the connection's")
}

func TestCopyIsEncryptedUnderTLS(t *testing.T) {
	testkit.CheckLeaks(t)
	server, client := testkit.TLSConfigs(t)
	secure, peer, _ := testkit.TLSPair(t, server, client)
	data := testkit.Pattern(1 << 20)
	result := goCopy(secure, fileOf(t, data, len(data)))
	testkit.Expect(t, peer, data)
	expectCopied(t, result, len(data))

	plain, other := testkit.Pair(t, "tcp")
	goCopy(secure, plain)
	goCopy(plain, secure)
	goCopy(struct{ io.Writer }{other}, struct{ io.Reader }{other}) // hidden, as package net would splice
	testkit.RoundTrip(t, peer, data)
}

// A relay is two of our connections, and the peers that they are to join.
type relay struct {
	src, dst         netpoll.Connection
	sender, receiver net.Conn
}

func newRelay(t *testing.T, network string) (r relay) {
	r.src, r.sender = testkit.AcceptedPair(t, network)
	r.dst, r.receiver = testkit.Pair(t, network)
	return r
}

// start begins the copy, and returns once it is under way.
func (r relay) start(t *testing.T) <-chan copied {
	result := goCopy(r.dst, r.src)
	for _, step := range []string{"1", "2"} { // the first may have been buffered already
		testkit.Send(t, r.sender, step)
		testkit.Expect(t, r.receiver, step)
	}
	return result
}

func TestRelayKeepsTheOrderOfPendingBufferedAndNewBytes(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		r, data := newRelay(t, network), testkit.Pattern(8<<20)
		testkit.Pend(t, r.dst.Writer(), "pending ")
		testkit.Send(t, r.sender, "skipped buffered ")
		testkit.AwaitLen(t, r.src, 17)
		require.NoError(t, r.src.Reader().Skip(8))

		result, sent := goCopy(r.dst, r.src), goCopy(r.sender, bytes.NewReader(data))
		testkit.Expect(t, r.receiver, "pending buffered "+string(data))
		expectCopied(t, sent, len(data))
		testkit.CloseWrite(t, r.sender)
		expectCopied(t, result, 9+len(data))
	})
}

func TestRelayCarriesHalfCloseThrough(t *testing.T) {
	testkit.EachNetwork(t, func(t *testing.T, network string) {
		r := newRelay(t, network)
		up, down := r.start(t), goCopy(r.src, r.dst)
		testkit.CloseWrite(t, r.sender)
		expectCopied(t, up, 2)
		testkit.CloseWrite(t, r.dst)
		testkit.ExpectClosed(t, r.receiver)

		answer := testkit.Pattern(2 << 20)
		sent := goCopy(r.receiver, bytes.NewReader(answer))
		testkit.Expect(t, r.sender, answer)
		expectCopied(t, sent, len(answer))
		require.NoError(t, r.receiver.Close())
		expectCopied(t, down, len(answer))
	})
}

func TestRelayCarriesBackPressureThrough(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRelay(t, "tcp")
	result := r.start(t)
	sent := testkit.WriteUntilBlocked(t, r.sender)
	assert.Less(t, r.src.Reader().Len(), 2<<20)
	testkit.CloseWrite(t, r.sender)
	testkit.Expect(t, r.receiver, sent)
	expectCopied(t, result, 2+len(sent))
}

func TestRelayEndsWithEitherConnection(t *testing.T) {
	for _, tc := range []struct {
		name string
		end  func(t *testing.T, r relay)
		want error
	}{
		{"source closed", func(_ *testing.T, r relay) { _ = r.src.Close() }, net.ErrClosed},
		{"source reset", func(t *testing.T, r relay) { testkit.Reset(t, r.sender) }, socketErrno(syscall.ECONNRESET, 10054)},
		{"source deadline", func(_ *testing.T, r relay) { _ = r.src.SetReadDeadline(time.Now()) }, os.ErrDeadlineExceeded},
		{"destination closed", func(t *testing.T, r relay) {
			testkit.WriteUntilBlocked(t, r.sender)
			_ = r.dst.Close()
		}, net.ErrClosed},
		{"destination reset", func(t *testing.T, r relay) {
			testkit.Reset(t, r.receiver)
			goCopy(r.sender, bytes.NewReader(make([]byte, 8<<20)))
		}, netpoll.ErrConnClosed},
		{"destination deadline", func(t *testing.T, r relay) {
			testkit.WriteUntilBlocked(t, r.sender)
			_ = r.dst.SetWriteDeadline(time.Now())
		}, os.ErrDeadlineExceeded},
	} {
		t.Run(tc.name, func(t *testing.T) {
			testkit.CheckLeaks(t)
			r, pipes := newRelay(t, "tcp"), openPipes()
			result := r.start(t)
			tc.end(t, r)
			assert.ErrorIs(t, testkit.Await(t, result).err, tc.want)
			testkit.Eventually(t, func() bool { return openPipes() <= pipes }, "the pipe to be closed")
		})
	}
}

// openPipes counts what the leak check leaves out, on the one system where a copy makes pipes.
func openPipes() (n int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, "pipe:") {
			n++
		}
	}
	return n
}

func TestReadingResumesAfterARelayTimesOut(t *testing.T) {
	testkit.CheckLeaks(t)
	r := newRelay(t, "tcp")
	result := r.start(t)
	require.NoError(t, r.src.SetReadDeadline(time.Now()))
	require.ErrorIs(t, testkit.Await(t, result).err, os.ErrDeadlineExceeded)
	require.NoError(t, r.src.SetReadDeadline(time.Time{}))
	testkit.Send(t, r.sender, "later")
	testkit.Expect(t, r.src, "later")
}

func TestReadFromAnEmptyReaderSendsPendingBytes(t *testing.T) {
	c, peer := testkit.CheckedPair(t)
	testkit.Pend(t, c.Writer(), "header")
	n, err := c.(io.ReaderFrom).ReadFrom(strings.NewReader(""))
	require.NoError(t, err)
	assert.Zero(t, n)
	require.Zero(t, c.Writer().MallocLen())
	testkit.Expect(t, peer, "header")
}
