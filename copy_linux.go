//go:build !netpoll_portable

package netpoll

import (
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/race"
)

// Both functions here move what the kernel can move for them. Whatever they
// leave, with a nil error, the caller copies in the ordinary way.

// kernelChunk is the most that one call moves, and the size of a splice's pipe.
const kernelChunk = 1 << 20

// plainSocket returns c's socket, if bytes can go to and from it as they are.
func (c *connection) plainSocket() *netFD {
	if f, ok := c.transport.(*netFD); ok && f.kind != notSocket && !c.state.has(packets) {
		return f
	}
	return nil
}

// kernelCanMove reports whether splice and sendfile may be used on c. Unlike our
// other calls they cannot be told not to wait, and the holder of a duplicate
// descriptor may have switched the socket to blocking mode.
func (c *connection) kernelCanMove() bool {
	var mode int
	f := c.plainSocket()
	return f != nil && f.use(func(fd int) (err error) {
		mode, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		return err
	}) == nil && mode&unix.O_NONBLOCK != 0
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
	_ = withDescriptor(file, func(from uintptr) error {
		total, err = c.sendInKernel(r.N, func(to, size int) (int, error) { return unix.Sendfile(to, int(from), nil, size) })
		return nil
	})
	r.N -= total
	return total, err
}

// sendInKernel sends the pending output, and then up to limit bytes by move. It
// stops short without an error if move has no more, or fails for a reason of its own.
func (c *connection) sendInKernel(limit int64, move func(fd, size int) (int, error)) (total int64, err error) {
	timeout, err := c.takeWriteTurn()
	if err != nil {
		return 0, err
	}
	defer c.endTurn(&c.writeTurn)
	if _, err := c.writeInTurn(nil, timeout); err != nil {
		return 0, err
	}
	w := writeWait{expiry: timeout}
	defer w.end(c)
	for total < limit && err == nil {
		var n int
		err = c.plainSocket().use(func(fd int) (err error) {
			race.BeforeWrite()
			n, err = move(fd, int(min(limit-total, kernelChunk)))
			return err
		})
		switch {
		case err == nil && n > 0:
			total += int64(n)
			c.countSent(n)
			w.expiry = expiry(&c.writeTimeout) // which is for one write, not the whole copy
			err = c.readyToWrite()
		case err == unix.EINTR:
			err = nil
		case err == unix.EAGAIN:
			err = w.retry(c, errWouldBlock)
		case err == unix.EPIPE || err == unix.ECONNRESET || err == unix.ETIMEDOUT:
			err = w.retry(c, os.NewSyscallError("write", err))
		default:
			return total, c.writable("when write")
		}
	}
	return total, err
}

func (c *connection) spliceTo(dst *connection) (total int64, err error) {
	var pipe [2]int
	if !c.kernelCanMove() || !dst.kernelCanMove() || unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return 0, nil
	}
	defer unix.Close(pipe[0])                                              //nolint:errcheck // nothing depends on it
	defer unix.Close(pipe[1])                                              //nolint:errcheck // nor on this
	_, _ = unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, kernelChunk) // a smaller pipe works too

	c.bypass(true)
	defer c.bypass(false)
	for c.Len() > 0 {
		if err := c.readyToRead(1, 0); err != nil {
			return total, err
		}
		n, err := c.passOn(dst)
		if total += int64(n); err != nil {
			return total, err
		}
	}
	for {
		filled, err := c.fillPipe(pipe[1])
		if filled == 0 {
			return total, err
		}
		n, err := dst.sendInKernel(int64(filled), func(to, size int) (int, error) { return splice(pipe[0], to, size) })
		if total += n; err == nil && n < int64(filled) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return total, err
		}
	}
}

// bypass stops or resumes reading into the buffer.
func (c *connection) bypass(on bool) {
	c.mu.Lock()
	if on {
		c.state.set(bypassed)
	} else {
		c.state.clear(bypassed)
		c.state.set(unread)
	}
	c.unlock()
}

// fillPipe waits for input and moves it to an empty pipe. At the end of the
// input it returns zero and no error, and leaves it to a read to say what ended it.
func (c *connection) fillPipe(pipe int) (int, error) {
	if err := c.readyToRead(0, 0); err != nil {
		return 0, err
	}
	expiry := expiry(&c.readTimeout)
	c.push()
	c.mu.Lock()
	defer c.unlock()
	for !c.state.has(closed | inputEnded) {
		n, err := c.plainSocket().recvToPipe(pipe)
		switch {
		case n > 0:
			c.countReceived(n)
			return n, nil
		case err == unix.EINVAL:
			return 0, nil
		case err == errWouldBlock:
			if err := c.waitForInput(expiry); err != nil {
				return 0, err
			}
		case err != nil:
			c.endInput(err)
		}
	}
	return 0, nil
}

// recvToPipe is recv into an empty pipe. A bare EINVAL means that f cannot be spliced.
func (f *netFD) recvToPipe(pipe int) (int, error) {
	n, err := splice(int(f.number), pipe, kernelChunk)
	switch {
	case n > 0:
		race.AfterRead(int(f.number))
		return n, nil
	case err == unix.EINVAL:
		return 0, err
	case err != nil && err != unix.EAGAIN && err != unix.EINTR:
		return 0, os.NewSyscallError("read", err)
	}
	// At TCP urgent data splice reports the end, or that it would block. A read steps over it.
	var next [1]byte
	if n, err = f.recv(next[:]); n == 0 {
		return 0, err
	}
	n, err = unix.Write(pipe, next[:])
	return n, os.NewSyscallError("write", err)
}

func splice(from, to, size int) (int, error) {
	n, err := unix.Splice(from, nil, to, nil, size, unix.SPLICE_F_NONBLOCK)
	return int(n), err
}
