package testkit

import (
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/netpoll/netpoll"
)

// PastKernelBuffers is more than a socket takes for a peer that does not read.
const PastKernelBuffers = 16 << 20

// Overflow returns a Pattern of PastKernelBuffers bytes, which tests share and must not change.
var Overflow = sync.OnceValue(func() []byte { return Pattern(PastKernelBuffers) })

// Pend writes data without flushing it.
func Pend[T string | []byte](tb testing.TB, w netpoll.Writer, data T) {
	tb.Helper()
	n, err := w.WriteBinary([]byte(data))
	require.NoError(tb, err)
	require.Equal(tb, len(data), n)
}

// FlushBytes sends p through c's Writer.
func FlushBytes(c netpoll.Connection, p []byte) error {
	if _, err := c.Writer().WriteBinary(p); err != nil {
		return err
	}
	return c.Writer().Flush()
}

// WriteInBackground writes p on another goroutine, and delivers the result.
func WriteInBackground(w io.Writer, p []byte) <-chan error {
	return Go(func() error {
		_, err := w.Write(p)
		return err
	})
}

// GoOverflow flushes until the kernel takes no more, on another goroutine.
// Windows takes one send of any size, hence the loop.
func GoOverflow(c netpoll.Connection) <-chan error {
	data := Overflow()
	return Go(func() (err error) {
		for i := 0; i < 4 && err == nil; i++ {
			err = FlushBytes(c, data)
		}
		return err
	})
}

// WriteUntilBlocked writes to a peer that does not read, and returns what the kernel took.
func WriteUntilBlocked(t *testing.T, c net.Conn) (sent []byte) {
	t.Helper()
	data := Pattern(64 << 10)
	// One refusal proves little: on a loaded machine the deadline may pass before Write begins.
	for refusals := 0; refusals < 3; {
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(Moment/2)))
		n, err := c.Write(data)
		sent = append(sent, data[:n]...)
		if err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
		if refusals++; n > 0 || len(sent) == 0 {
			refusals = 0
		}
	}
	return sent
}

// WriterFunc is a function that acts as an io.Writer.
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }

// GoRead reads one byte on another goroutine, and delivers the error.
func GoRead(c net.Conn) <-chan error {
	return Go(func() error { _, err := c.Read(make([]byte, 1)); return err })
}

// ExpectNext consumes len(want) bytes, compares them and returns the loan.
func ExpectNext[T string | []byte](tb testing.TB, r netpoll.Reader, want T) []byte {
	tb.Helper()
	got, err := r.Next(len(want))
	require.NoError(tb, err)
	SameBytes(tb, []byte(want), got)
	return got
}

// ExpectRest checks that r delivers want and then FIN.
func ExpectRest(t *testing.T, r io.Reader, want []byte) {
	t.Helper()
	var got []byte
	require.NoError(t, Await(t, Go(func() (err error) {
		got, err = io.ReadAll(r)
		return err
	})))
	SameBytes(t, want, got)
}

// AwaitLen waits until c has buffered exactly n bytes.
func AwaitLen(t *testing.T, c netpoll.Connection, n int) {
	t.Helper()
	Eventually(t, func() bool { return c.Reader().Len() == n }, "input to be buffered")
}

// AwaitBuffered waits until c has buffered at least n bytes.
func AwaitBuffered(t *testing.T, c netpoll.Connection, n int) {
	t.Helper()
	Eventually(t, func() bool { return c.Reader().Len() >= n }, "buffered input")
}

// AwaitInactive waits until c has noticed that it has ended.
func AwaitInactive(t *testing.T, c netpoll.Connection) {
	t.Helper()
	Eventually(t, func() bool { return !c.IsActive() }, "IsActive to turn false")
}
