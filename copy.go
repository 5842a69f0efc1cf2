package netpoll

import (
	"io"
	"io/fs"
	"math"
	"net"
	"os"
	"syscall"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/sys"
	"github.com/netpoll/netpoll/internal/transport"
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
	if _, err := c.lockReads(); err != nil {
		return 0, err
	}
	defer c.unlockCall(&c.readLock)
	if dst, ok := ourOwn(w); ok {
		if total, err = c.spliceTo(dst); err != nil {
			return total, err
		}
	}
	for err == nil {
		var n int
		if err = c.readyToRead(1, 0); err == io.EOF {
			return total, nil
		} else if err == nil {
			n, err = c.passOn(w)
		}
		total += int64(n)
	}
	return total, err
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

// nextRun returns what to pass on in one Write: the rest of a message, or else as
// much as lies in one piece. Some input must be buffered.
func (c *connection) nextRun() []byte {
	if !c.keepsMessages() {
		return c.in.Run(c.Len())
	}
	size := 0
	c.mu.Lock()
	for ok := true; ok && size == 0; {
		size, ok = c.messages().Next(c.in.ReadPos())
	}
	c.mu.Unlock()
	return c.in.Joined(size)
}

// sendFile and spliceTo move what the kernel can move for them. Whatever they
// leave, with a nil error, their callers copy in the ordinary way.

const (
	// kernelChunk is the most that one call moves.
	kernelChunk = 1 << 20
	// minSplice is how much is taken for a socket that seems to have no room.
	minSplice = 32 << 10
)

// A polledSocket is the socket of a connection that splices.
type polledSocket interface {
	ref() bool
	unref()
	edgeTriggered() bool
}

// withDescriptor runs call with the descriptor of a polledSocket, which cannot be closed
// meanwhile. A method of the interface would do the same, but make call escape to the heap.
func (c *connection) withDescriptor(call func(fd int) error) error {
	socket := c.socket.(polledSocket)
	if !socket.ref() {
		return net.ErrClosed
	}
	defer socket.unref()
	return call(c.socket.FD())
}

// kernelCanMove reports whether bytes can go to and from c's descriptor as they are.
func (c *connection) kernelCanMove() (can bool) {
	if c.traits.has(splices) && c.upper.Load() == nil {
		_ = c.withDescriptor(func(fd int) error {
			can = sys.CanSplice(fd)
			return nil
		})
	}
	return can
}

func (c *connection) sendFile(r *io.LimitedReader) (total int64, err error) {
	// io.Copy hands us a private wrapper, so look for methods and not for *os.File.
	file, ok := r.R.(interface {
		syscall.Conn
		Stat() (fs.FileInfo, error)
	})
	if !ok || !c.kernelCanMove() {
		return 0, nil
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return 0, nil //nolint:nilerr // reading the file reports it
	}
	_ = sys.WithDescriptor(file, func(from uintptr) error {
		total, err = c.sendInKernel(r.N, func(to, size int) (int, error) { return sys.SendFile(to, int(from), size) })
		return nil
	})
	r.N -= total
	return total, err
}

// sendInKernel sends the pending output, and then up to limit bytes by move. It
// stops short without an error if move has no more, or fails for a reason of its own.
func (c *connection) sendInKernel(limit int64, move func(fd, size int) (int, error)) (total int64, err error) {
	expiry, err := c.lockWrites()
	if err != nil {
		return 0, err
	}
	defer c.unlockCall(&c.writeLock)
	if _, err := c.writeLocked(nil, expiry); err != nil || c.upper.Load() != nil { // StartTLS may have come in between
		return 0, err
	}
	w := writeWait{expiry: expiry}
	defer w.end(c)
	var n int
	moveChunk := func(fd int) (err error) {
		n, err = move(fd, int(min(limit-total, kernelChunk)))
		return err
	}
	for total < limit && err == nil {
		switch err = c.withDescriptor(moveChunk); {
		case err == nil && n > 0:
			total += int64(n)
			c.countSent(n)
			w.expiry = c.expiry(writing) // which is for one write, not the whole copy
			err = c.readyToWrite()
		case err == syscall.EINTR:
			err = nil
		case err == syscall.EAGAIN:
			err = w.retry(c, transport.ErrWouldBlock)
		case failsOutput(err):
			err = w.retry(c, os.NewSyscallError("write", err))
		default:
			return total, c.writeError("when write")
		}
	}
	return total, err
}

// failsOutput reports whether an error of sendfile or splice is the socket's own.
func failsOutput(err error) bool { return err == syscall.EPIPE || abortsInput(err) }

func (c *connection) spliceTo(dst *connection) (total int64, err error) {
	if !c.kernelCanMove() || !dst.kernelCanMove() {
		return 0, nil
	}
	c.mu.Lock()
	if c.state.has(bypassed|relaying) || c.upper.Load() != nil { // Relay has the input, or StartTLS has come in between
		c.mu.Unlock()
		return 0, nil
	}
	c.beginBypass()
	c.unlock()
	defer func() {
		c.mu.Lock()
		c.endBypass()
		c.unlock()
	}()

	for err == nil {
		var n int
		switch pipe, waitErr := c.awaitInput(dst); {
		case pipe != nil:
			n, err = c.passOnPipe(pipe, dst)
		case waitErr != nil || c.Len() == 0:
			return total, waitErr
		default:
			n, err = c.passOn(dst)
		}
		total += int64(n)
	}
	return total, err
}

// awaitInput waits, with no pipe, until there is input in one or in the buffer. At the
// end of the input it gives neither, and leaves it to a read to say what ended it.
func (c *connection) awaitInput(dst *connection) (*sys.Pipe, error) {
	if err := c.readyToRead(0, 0); err != nil {
		return nil, err
	}
	_, expiry := c.beginReadWait(0)
	defer c.unlock()
	defer c.endReadWait()
	for c.Len() == 0 && !c.state.has(closed|inputEnded) {
		if pipe := c.fillPipe(dst); pipe != nil || c.state.has(inputEnded) {
			return pipe, nil
		}
		switch n, err := c.readOnce(c.worthwhileRead()); {
		case n > 0:
			c.countReceived(n)
		case err == transport.ErrWouldBlock:
			if err := c.waitForInput(expiry); err != nil {
				return nil, err
			}
		case err != nil:
			c.endInput(err)
		}
	}
	return nil, nil
}

// fillPipe moves input to a borrowed pipe, about as much as dst has room for. It runs
// with mu held. If it returns nil and has not ended the input, an ordinary read has to
// follow: there may be no pipe to be had, and at TCP urgent data splice reports the
// end, or that it would block.
func (c *connection) fillPipe(dst *connection) *sys.Pipe {
	pipe, err := sys.BorrowPipe()
	if err != nil {
		return nil
	}
	room := 0
	_ = dst.withDescriptor(func(fd int) error {
		room = sys.SendRoom(fd)
		return nil
	})
	switch n, err := pipe.Fill(c.socket.FD(), max(room, minSplice)); {
	case n > 0:
		c.countReceived(n)
		return pipe
	case err != nil && err != syscall.EAGAIN && err != syscall.EINTR && err != syscall.EINVAL:
		c.endInput(os.NewSyscallError("read", err))
	}
	pipe.Release()
	return nil
}

// passOnPipe sends what dst has room for, and gives the pipe back. It buffers the
// rest, so that the wait for room needs no pipe and a later read finds no hole.
func (c *connection) passOnPipe(pipe *sys.Pipe, dst *connection) (int, error) {
	defer pipe.Release()
	sent, err := dst.sendInKernel(int64(pipe.Len()), func(fd, size int) (int, error) {
		n, err := pipe.Drain(fd, size)
		if err == syscall.EAGAIN {
			return 0, nil
		}
		return n, err
	})
	c.mu.Lock()
	defer c.mu.Unlock() // no advance is needed, as one follows the end of the bypass
	for pipe.Len() > 0 {
		if n, _ := c.in.Fill(pipe, pipe.Len(), 0); n == 0 {
			return int(sent), io.ErrShortWrite
		}
	}
	return int(sent), err
}
