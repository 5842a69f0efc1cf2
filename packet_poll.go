//go:build (linux || darwin || dragonfly || freebsd || netbsd || openbsd) && !netpoll_portable

package netpoll

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/netpoll/netpoll/internal/block"
	"github.com/netpoll/netpoll/internal/sys"
)

// recvMessage asks for the size first, since a read drops what does not fit, and
// a sender that raises its buffer can send a message of any size.
func (f *netFD) recvMessage() (*block.Block, error) {
	size, err := sys.MessageSize(int(f.number))
	switch {
	case err == unix.EINTR:
		return nil, nil
	case err == unix.EAGAIN:
		return nil, errWouldBlock
	case err != nil:
		return nil, os.NewSyscallError("read", err)
	}
	b := block.Get(size)
	b.Len, err = f.recv(b.Buf)
	switch {
	case b.Len > 0 && b.Dwarfs(b.Len): // the size was that of several messages
		defer b.Release()
		return block.Copy(b.Bytes()), err
	case b.Len > 0:
		return b, err
	case err == io.EOF && !sys.AtEnd(int(f.number)):
		return b, io.EOF // as package net reports an empty message on unixpacket
	case size == 0 && (err == nil || err == errWouldBlock):
		return b, nil
	}
	b.Release()
	return nil, err
}
