package netpoll

import (
	"io"
	"math"

	"github.com/netpoll/netpoll/internal/block"
)

// ReadFrom sends the pending output and then all of r, which makes io.Copy
// efficient: a file goes by sendfile, and another Connection as in WriteTo.
func (c *connection) ReadFrom(r io.Reader) (total int64, err error) {
	if _, err := c.Write(nil); err != nil {
		return 0, err
	}
	if source, ok := ourOwn(r); ok {
		return source.WriteTo(c)
	}
	rest, ok := r.(*io.LimitedReader)
	if !ok {
		rest = &io.LimitedReader{R: r, N: math.MaxInt64}
	}
	if total, err = c.sendFile(rest); err != nil {
		return total, err
	}
	b := block.Get(32 << 10)
	defer b.Release()
	clear(b.Buf) // r may look at it, or count bytes that it has not filled
	n, err := io.CopyBuffer(struct{ io.Writer }{c}, rest, b.Buf)
	return total + n, err
}

// WriteTo passes the input to w until the peer closes, as fast as w takes it. To
// another Connection it copies nothing in user space. Like io.Copy it leaves w
// open: a proxy passes the end on with CloseWrite.
func (c *connection) WriteTo(w io.Writer) (total int64, err error) {
	if _, err := c.takeReadTurn(); err != nil {
		return 0, err
	}
	defer c.endTurn(&c.more().readTurn)
	if dst, ok := ourOwn(w); ok {
		if total, err = c.spliceTo(dst); err != nil {
			return total, err
		}
	}
	for {
		if err := c.readyToRead(1, 0); err == io.EOF {
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err := c.passOn(w)
		if total += int64(n); err != nil {
			return total, err
		}
	}
}

// passOn writes the first run of buffered input to w, straight from its block.
func (c *connection) passOn(w io.Writer) (int, error) {
	run := c.nextRun()
	n, err := w.Write(run)
	if n < len(run) && err == nil {
		err = io.ErrShortWrite
	}
	c.in.Consume(n)
	c.tidy()
	return n, err
}
