package netpoll

import (
	"bytes"
	"errors"
	"io"

	"github.com/netpoll/netpoll/internal/buffer"
)

// NewReader returns a [Reader] that reads from r only as much as each call
// needs, 4096 bytes at a time. It reports io.EOF as [ErrEOF], and a length past
// 1 GiB, or a line past 64 MiB, as [ErrMessageTooLarge].
func NewReader(r io.Reader) Reader { return &sourceReader{source: r} }

// NewWriter returns a [Writer] whose Flush passes everything to w in one Write,
// and keeps what w does not take.
func NewWriter(w io.Writer) Writer {
	buf := new(LinkBuffer)
	return &sinkWriter{Writer: buf, buf: buf, sink: w}
}

// NewReadWriter combines [NewReader] and [NewWriter].
func NewReadWriter(rw io.ReadWriter) ReadWriter {
	return &readWriter{&sourceReader{source: rw}, NewWriter(rw)}
}

type readWriter struct {
	*sourceReader
	Writer
}

// NewIOReader returns r if it is an io.Reader. Otherwise each Read copies what r
// has buffered and releases it, and gives io.EOF when r is empty; a Reader from
// [NewReader] is refilled from its source first.
func NewIOReader(r Reader) io.Reader {
	if r, ok := r.(io.Reader); ok {
		return r
	}
	return ioReader{r}
}

// NewIOWriter returns w if it is an io.Writer. Otherwise each Write copies its
// argument to w and flushes.
func NewIOWriter(w Writer) io.Writer {
	switch w := w.(type) {
	case *gatherer: // io.WriteString would find its WriteString, which does not flush
		return w.self()
	case io.Writer:
		return w
	}
	return ioWriter{w}
}

// NewIOReadWriter combines [NewIOReader] and [NewIOWriter].
func NewIOReadWriter(rw ReadWriter) io.ReadWriter {
	if rw, ok := rw.(io.ReadWriter); ok {
		return rw
	}
	return struct {
		io.Reader
		io.Writer
	}{NewIOReader(rw), NewIOWriter(rw)}
}

// A sourceReader is a [Reader] that is filled from an io.Reader. It must have no
// Read method, since frameworks that find one stop using the zero-copy methods.
type sourceReader struct {
	buf    LinkBuffer
	source io.Reader
	err    error // from the last Read; reported when a call needs more than is buffered
}

// fill reads until n bytes are buffered.
func (r *sourceReader) fill(n int) error {
	const (
		readSize      = 4096
		maxEmptyReads = 100 // as in bufio
	)
	if n > defaultWaitLimit {
		return buffer.TooLarge(int64(n), defaultWaitLimit)
	}
	for empty := 0; r.buf.Len() < n; {
		if err := r.err; err != nil {
			if r.err = nil; err == io.EOF {
				return Exception(ErrEOF, "")
			}
			return err
		}
		r.buf.pipe.Expect(4 * readSize) // so that short reads share a block
		p, _ := r.buf.Malloc(readSize)  // zeroed, as the source may look at it or miscount
		var got int
		got, r.err = r.source.Read(p)
		_ = r.buf.MallocAck(min(max(got, 0), readSize))
		_ = r.buf.Flush()
		if empty++; got > 0 {
			empty = 0
		} else if empty == maxEmptyReads && r.err == nil {
			return io.ErrNoProgress
		}
	}
	return nil
}

// filled buffers n bytes, and then calls read for them.
func filled[T any](r *sourceReader, n int, read func(*LinkBuffer, int) (T, error)) (none T, err error) {
	if err := r.fill(n); err != nil {
		return none, err
	}
	return read(&r.buf, n)
}

func (r *sourceReader) Next(n int) ([]byte, error) { return filled(r, n, (*LinkBuffer).Next) }
func (r *sourceReader) Peek(n int) ([]byte, error) { return filled(r, n, (*LinkBuffer).Peek) }
func (r *sourceReader) Len() int                   { return r.buf.Len() }

func (r *sourceReader) Slice(n int) (Reader, error) {
	slice, err := filled(r, n, (*LinkBuffer).Slice)
	if err != nil {
		return nil, err
	}
	return slice, r.Release()
}

func (r *sourceReader) Release() error {
	r.buf.pipe.Compact()
	return r.buf.Release()
}

func (r *sourceReader) ReadBinary(n int) ([]byte, error) {
	return filled(r, n, (*LinkBuffer).ReadBinary)
}

func (r *sourceReader) ReadString(n int) (string, error) {
	return filled(r, n, (*LinkBuffer).ReadString)
}

func (r *sourceReader) ReadByte() (byte, error) {
	if err := r.fill(1); err != nil {
		return 0, err
	}
	return r.buf.ReadByte()
}

func (r *sourceReader) Skip(n int) error {
	if err := r.fill(n); err != nil {
		return err
	}
	return r.buf.Skip(n)
}

func (r *sourceReader) Until(delim byte) ([]byte, error) {
	n, err := r.buf.pipe.LineLength(delim, defaultMaxMessage, r.fill)
	if err != nil {
		return nil, err
	}
	return r.buf.Next(n)
}

// A sinkWriter is a [Writer] that flushes to an io.Writer.
type sinkWriter struct {
	Writer // buf, with its reading half hidden
	buf    *LinkBuffer
	sink   io.Writer
}

func (w *sinkWriter) Flush() error {
	if err := w.buf.Flush(); err != nil || w.buf.IsEmpty() {
		return err
	}
	p := w.buf.Bytes()
	n, err := w.sink.Write(p)
	if n < len(p) && err == nil {
		err = io.ErrShortWrite
	}
	rest := bytes.Clone(p[min(max(n, 0), len(p)):]) // p may alias the caller's memory
	_ = w.buf.Close()
	_, _ = w.buf.WriteBinary(rest)
	_ = w.buf.Flush()
	return err
}

type ioReader struct{ r Reader }

func (r ioReader) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if source, ok := r.r.(interface{ fill(n int) error }); ok {
		if err := source.fill(1); err != nil && !errors.Is(err, ErrEOF) {
			return 0, err
		}
	}
	n := min(len(p), r.r.Len())
	if n == 0 {
		return 0, io.EOF
	}
	data, err := r.r.Next(n)
	if err != nil {
		return 0, err
	}
	return copy(p, data), r.r.Release()
}

type ioWriter struct{ w Writer }

func (w ioWriter) Write(p []byte) (int, error) {
	if err := copyInto(w.w, p); err != nil {
		return 0, err
	}
	if err := w.w.Flush(); err != nil {
		return 0, err
	}
	return len(p), nil
}

// copyInto adds a copy of p to w's pending bytes. For this package's writers it
// skips Malloc's zeroing. It tells them by their exact type and not by a method,
// which a user's wrapper would inherit even if it had replaced Malloc.
func copyInto(w Writer, p []byte) error {
	switch w := w.(type) {
	case *LinkBuffer:
		w.writeCopy(p)
	case *sinkWriter:
		w.buf.writeCopy(p)
	case *readWriter:
		return copyInto(w.Writer, p)
	default:
		buf, err := w.Malloc(len(p))
		copy(buf, p)
		return err
	}
	return nil
}
