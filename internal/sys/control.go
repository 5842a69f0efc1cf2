package sys

import (
	"os"
	"syscall"
)

// Control passes call the descriptor behind raw, which cannot be closed meanwhile.
func Control(raw syscall.RawConn, call func(fd uintptr) error) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = call(fd) }); closed != nil {
		return closed
	}
	return err
}

// WithDescriptor is [Control] for a socket or a file.
func WithDescriptor(socket syscall.Conn, call func(fd uintptr) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return Control(raw, call)
}

// DescriptorOf returns -1 for a socket that is closed.
func DescriptorOf(socket syscall.Conn) int {
	number := -1
	_ = WithDescriptor(socket, func(fd uintptr) error {
		number = int(fd)
		return nil
	})
	return number
}

// DupOf returns a close-on-exec duplicate of a socket's descriptor.
func DupOf(socket syscall.Conn) (duplicate int, err error) {
	err = WithDescriptor(socket, func(fd uintptr) (err error) {
		duplicate, err = Dup(fd)
		return os.NewSyscallError("dup", err)
	})
	return duplicate, err
}
